import importlib.util


def pytest_report_header():
    if importlib.util.find_spec("oneflow") is None:
        return (
            "OneFlow is not installed (it needs Python 3.10 on x86-64): testing saved folders only"
        )
    return "testing saved folders and live OneFlow"
