module berth.dev/tests/ledger

go 1.24.0
