import importlib
import sys

report = importlib.import_module(f"versus_paddle.{sys.argv[1]}").compare(*sys.argv[2:])
for name, problem in report.items():
    if problem:
        print(f"{name}: {problem}")
print(f"{sum(not problem for problem in report.values())} of {len(report)} agree")
