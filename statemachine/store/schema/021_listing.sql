-- PostgreSQL leaves a partial index's own condition out of a search. With `map_run` among the
-- columns, it could not use those after it, and read all of a definition's entries. The condition
-- is no equality, so that neither store serves it from `executions_by_status` instead.
DROP INDEX executions_by_definition;
CREATE INDEX executions_by_definition ON executions (definition, status, id) WHERE map_run <= '';
