"""Helpers that run the command line in the test's own process."""

import json

from click.testing import CliRunner

from streamgen.consumers.cli import main


def run_cli(*arguments, stdin=None):
    return CliRunner().invoke(main, list(map(str, arguments)), stdin, catch_exceptions=False)


def run_cli_ok(*arguments, stdin=None):
    """Run a command that must succeed, and return click's result."""
    result = run_cli(*arguments, stdin=stdin)
    assert result.exit_code == 0, result.output
    return result


def run_cli_error(*arguments):
    """Run a command that must fail, and return its standard error."""
    result = run_cli(*arguments)
    assert result.exit_code != 0
    return result.stderr


def run_cli_json(*arguments, stdin=None):
    """Run a command with --json, and return the one object that it prints."""
    return json.loads(run_cli_ok(*arguments, "--json", stdin=stdin).stdout)


def run_cli_score(*arguments, stdin=None):
    """Run `streamgen score`, and return its predictions."""
    return list(map(json.loads, run_cli_ok("score", *arguments, stdin=stdin).stdout.splitlines()))


def write_records(path, records):
    """Write `records` as JSON Lines, and return `path`."""
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path
