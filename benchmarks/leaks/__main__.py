import importlib
import pkgutil

from benchmarks import leaks


def main() -> None:
    print("| Attack | Measure | Unprotected | By default | Chance |\n|---|---|---|---|---|")
    for module in pkgutil.iter_modules(leaks.__path__):
        if not module.name.startswith("_"):
            for found in importlib.import_module(f"{leaks.__name__}.{module.name}").measure():
                default = "refused" if found.by_default is None else f"{found.by_default:.3g}"
                figures = f"{found.unprotected:.3g} | {default} | {found.chance:.3g}"
                print(f"| {found.attack} | {found.measure} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
