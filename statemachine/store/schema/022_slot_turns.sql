-- A review locks the waiters that it chose by this one column. Given a list for each column of the
-- primary key, PostgreSQL can read every slot of a wide Map for each grant.
CREATE INDEX slots_by_turn ON slots (turn);
