def pytest_terminal_summary(terminalreporter):
    """The speed of each client whose results were right."""
    passed = terminalreporter.stats.get("passed", [])
    timings = [value for report in passed for key, value in report.user_properties if key == "timing"]
    if not timings:
        return
    terminalreporter.section("end to end: the median of warm calls")
    terminalreporter.line(f"{'client':<24}{'ONNX Runtime':>14}{'Whimbrel':>14}{'speed-up':>10}")
    for name, theirs, ours in timings:
        terminalreporter.line(f"{name:<24}{theirs * 1e3:11.1f} ms{ours * 1e3:11.1f} ms{theirs / ours:10.2f}")
