"""The OneFlow frontend of Ferrule."""
