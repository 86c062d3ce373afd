-- KEYS: a ledger
-- Returns its report.

return report_ledger()
