import subprocess
import sys


def test_the_supervisor_imports_no_library_since_each_command_waits_for_it():
    script = (
        "import sys; before = set(sys.modules); import perdure.tools.sandbox.supervisor.main\n"
        "print(*{name.partition('.')[0] for name in set(sys.modules) - before})"
    )
    said = subprocess.run([sys.executable, "-I", "-c", script], capture_output=True, check=True)

    loaded = set(said.stdout.decode().split())
    assert loaded - sys.stdlib_module_names == {"perdure"} and "asyncio" not in loaded
