from saltus.cli.main import app

app(prog_name="saltus")
