from unswayed.cli import main

raise SystemExit(main())
