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

SET default_tablespace = '';

SET default_table_access_method = heap;

CREATE TABLE public.all_orders (
    id integer,
    price integer,
    sprockit_batch_id integer,
    sprockit_process text,
    sprockit_target text,
    sprockit_execution_id integer
);


CREATE TABLE public.all_refunds (
    id integer,
    sprockit_batch_id integer,
    sprockit_process text,
    sprockit_target text,
    sprockit_execution_id integer
);


CREATE TABLE public.totals (
    order_count bigint,
    sprockit_batch_id integer,
    sprockit_process text,
    sprockit_target text,
    sprockit_execution_id integer
);


COPY public.all_orders (id, price, sprockit_batch_id, sprockit_process, sprockit_target, sprockit_execution_id) FROM stdin;
1	30	2	extract orders	east/east	4
2	30	2	extract orders	east/east	4
101	60	2	extract orders	west/west	5
102	60	2	extract orders	west/west	5
3	30	3	extract orders	east/east	10
4	30	3	extract orders	east/east	10
103	60	3	extract orders	west/west	11
104	60	3	extract orders	west/west	11
5	30	4	extract orders	east/east	17
6	30	4	extract orders	east/east	17
\.


COPY public.all_refunds (id, sprockit_batch_id, sprockit_process, sprockit_target, sprockit_execution_id) FROM stdin;
1	2	extract refunds	\N	3
2	2	extract refunds	\N	3
3	3	extract refunds	\N	9
4	3	extract refunds	\N	9
5	4	extract refunds	\N	15
6	4	extract refunds	\N	15
\.


COPY public.totals (order_count, sprockit_batch_id, sprockit_process, sprockit_target, sprockit_execution_id) FROM stdin;
8	3	count orders	\N	12
\.


CREATE INDEX ix_sprockit_399491ccb38df244 ON public.all_orders USING btree (sprockit_execution_id);


CREATE INDEX ix_sprockit_399491ccb38df244_target ON public.all_orders USING btree (sprockit_target);


CREATE INDEX ix_sprockit_94c18653fccbdd38 ON public.all_refunds USING btree (sprockit_execution_id);


CREATE INDEX ix_sprockit_fee6900ff6559f14 ON public.totals USING btree (sprockit_execution_id);
