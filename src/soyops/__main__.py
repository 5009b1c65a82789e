from soyops.cli.main import main

main()
