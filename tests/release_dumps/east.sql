SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

CREATE SCHEMA sprockit;


CREATE PROCEDURE public.log_orders_watermark(IN execution_id integer)
    LANGUAGE plpgsql
    AS $$
    DECLARE max_id int := (SELECT max(id) FROM orders);
    BEGIN
        CALL sprockit.usp__LogExecutionProperty(execution_id, 'SprockitProcessWatermark', max_id);
    END $$;


CREATE PROCEDURE public.log_refunds_watermark(IN execution_id integer)
    LANGUAGE plpgsql
    AS $$
    DECLARE max_id int := (SELECT max(id) FROM refunds);
    BEGIN
        CALL sprockit.usp__LogExecutionProperty(execution_id, 'SprockitProcessWatermark', max_id);
    END $$;


CREATE PROCEDURE sprockit.usp__logexecutionevent(IN sprockitexecutionid bigint, IN msg text, IN rows bigint DEFAULT NULL::bigint, IN iswarning boolean DEFAULT false)
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
-- Installed by sprockit-orchestrator.
BEGIN
    IF coalesce(sprockitExecutionId, -1) < 1 THEN
        RETURN;
    END IF;
    IF current_setting('sprockit.execution', true) = sprockitExecutionId::text THEN
        RAISE INFO 'sprockit:%', json_build_object('msg', msg, 'rows', rows, 'warning', isWarning);
    ELSE
        INSERT INTO sprockit.PendingLogEntry
            (ExecutionId, LoggedDateTime, EntryText, RowsAffected, IsWarning)
        VALUES (sprockitExecutionId, clock_timestamp(), msg, rows, isWarning);
    END IF;
END
$$;


CREATE PROCEDURE sprockit.usp__logexecutionproperty(IN sprockitexecutionid bigint, IN propertyname text, IN propertyvalue anycompatible)
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET "DateStyle" TO 'ISO'
    SET extra_float_digits TO '1'
    AS $$
-- Installed by sprockit-orchestrator.
BEGIN
    IF coalesce(sprockitExecutionId, -1) < 1 OR propertyName IS NULL THEN
        RETURN;
    END IF;
    IF current_setting('sprockit.execution', true) = sprockitExecutionId::text THEN
        -- A message takes no lock and outlives a rollback. INFO is sent whatever the client asked for.
        RAISE INFO 'sprockit:%', json_build_object('name', propertyName, 'value', propertyValue::text);
    ELSE
        INSERT INTO sprockit.PendingLogEntry (ExecutionId, LoggedDateTime, PropertyName, EntryText)
        VALUES (sprockitExecutionId, clock_timestamp(), propertyName, propertyValue::text);
    END IF;
END
$$;


SET default_tablespace = '';

SET default_table_access_method = heap;

CREATE TABLE public.orders (
    id integer,
    quantity integer
);


CREATE TABLE public.refunds (
    id integer,
    quantity integer
);


CREATE TABLE sprockit.pendinglogentry (
    pendinglogentryid bigint NOT NULL,
    executionid bigint NOT NULL,
    loggeddatetime timestamp with time zone NOT NULL,
    propertyname character varying,
    entrytext character varying,
    rowsaffected bigint,
    iswarning boolean
);


CREATE SEQUENCE sprockit.pendinglogentry_pendinglogentryid_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;


ALTER SEQUENCE sprockit.pendinglogentry_pendinglogentryid_seq OWNED BY sprockit.pendinglogentry.pendinglogentryid;


ALTER TABLE ONLY sprockit.pendinglogentry ALTER COLUMN pendinglogentryid SET DEFAULT nextval('sprockit.pendinglogentry_pendinglogentryid_seq'::regclass);


COPY public.orders (id, quantity) FROM stdin;
1	2
2	2
3	2
4	2
5	2
6	2
\.


COPY public.refunds (id, quantity) FROM stdin;
1	\N
2	\N
3	\N
4	\N
5	\N
6	\N
\.


COPY sprockit.pendinglogentry (pendinglogentryid, executionid, loggeddatetime, propertyname, entrytext, rowsaffected, iswarning) FROM stdin;
\.


SELECT pg_catalog.setval('sprockit.pendinglogentry_pendinglogentryid_seq', 1, false);


ALTER TABLE ONLY sprockit.pendinglogentry
    ADD CONSTRAINT pendinglogentry_pkey PRIMARY KEY (pendinglogentryid);


CREATE INDEX ix_pending_log_execution ON sprockit.pendinglogentry USING btree (executionid);
