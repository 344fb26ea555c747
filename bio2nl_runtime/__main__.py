from bio2nl_runtime._cli import main

raise SystemExit(main())
