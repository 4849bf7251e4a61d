"""Hold random ONNX models against ONNX Runtime, with its optimiser off.

Run it as `PYTHONPATH=tests:plugins/onnx/tests python -m fuzz_onnx`.
"""

from fuzz import campaign
from fuzz_onnx import models

FUZZER = campaign.Fuzzer(models.draw_case, models.check_case, models.smaller_cases)

if __name__ == "__main__":
    campaign.main(FUZZER, __doc__, 5_000)
