-- Ages the data set of dataset.sql: psql -v scale=40 -f aging.sql. Rows are picked by hash, so every run picks the same.
-- New rows land in the holes that vacuum leaves, so pages end up with rows out of order, of many transactions,
-- between dead and redirected line pointers and stale bytes.
\set ON_ERROR_STOP on
SET client_min_messages = warning;
SET synchronous_commit = off;
SET maintenance_work_mem = '512MB';
SET max_parallel_workers_per_gather = 0;  -- rows must be written in one order
SET synchronize_seqscans = off;
SET jit = off;
SET timezone = 'UTC';

-- A number from 0 to below `n` that depends only on the key and the salt.
CREATE FUNCTION pg_temp.pick(key bigint, salt int, n int) RETURNS int LANGUAGE sql IMMUTABLE
  RETURN (hashint8extended(key, salt) & 2147483647) % n;

-- Scattered changes in short transactions, as an application makes them. Step s touches keys s, s + steps, and so on.
CREATE PROCEDURE pg_temp.churn(scale int, salt int) LANGUAGE plpgsql AS $$
DECLARE
  steps constant int := scale * 50;
BEGIN
  FOR step IN 1..steps LOOP
    UPDATE pgbench_accounts SET abalance = abalance + pg_temp.pick(aid, salt + 1, 10001) - 5000
    WHERE aid = ANY (ARRAY(SELECT k FROM generate_series(step, scale * 100000, steps) k WHERE pg_temp.pick(k, salt, 100) < 8));
    UPDATE orders SET status = 'delivered', shipped_at = created_at + pg_temp.pick(id, salt + 1, 259200000) * interval '1 ms'
    WHERE id = ANY (ARRAY(SELECT k::bigint FROM generate_series(step, scale * 50000, steps) k WHERE pg_temp.pick(k, salt, 100) < 4));
    COMMIT;
  END LOOP;
END $$;

CALL pg_temp.churn(:scale, 10);
DELETE FROM orders WHERE pg_temp.pick(id, 20, 100) < 5;
DELETE FROM events WHERE id <= :scale * 2000 OR pg_temp.pick(id, 20, 100) < 6;
DELETE FROM documents WHERE pg_temp.pick(id, 20, 100) < 10;
VACUUM;

INSERT INTO orders
SELECT id + :scale * 50000, md5('aged' || id)::uuid, customer_id, 'pending', created_at + :scale * interval '350000 seconds',
       NULL, items, total + 1, (total + 1) * 0.19, currency, email, address, note
FROM orders WHERE pg_temp.pick(id, 30, 100) < 5;
INSERT INTO events
SELECT id + :scale * 45000, occurred_at + :scale * interval '11250 seconds', user_id, kind,
       payload || jsonb_build_object('session', md5('aged' || id))
FROM events WHERE pg_temp.pick(id, 30, 100) < 10;
UPDATE documents SET body = substr(body, 200) || title WHERE pg_temp.pick(id, 30, 100) < 10;
VACUUM ANALYZE;

-- A live cluster is always between two vacuums.
CALL pg_temp.churn(:scale, 40);
CHECKPOINT;
