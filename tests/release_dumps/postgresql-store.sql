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


CREATE FUNCTION sprockit.tvf_parsepropertyvalue(propertyname text, configuration xml) RETURNS TABLE(propertyvalue text)
    LANGUAGE sql STABLE
    AS $$
-- Installed by sprockit-orchestrator.
SELECT entry.value
FROM xmltable(
    '/Properties/Property' PASSING configuration COLUMNS name text PATH '@name', value text PATH '@value'
) AS entry
WHERE lower(entry.name) = lower(propertyName)
$$;


CREATE PROCEDURE sprockit.usp__configureprocess(IN processxml text)
    LANGUAGE sql
    AS $_$
-- Installed by sprockit-orchestrator.
INSERT INTO sprockit.ConfigurationRequest (RequestDateTime, RequestedBy, ProcessXml, Status)
VALUES (clock_timestamp(), session_user, $1, 'Pending')
$_$;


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


CREATE PROCEDURE sprockit.usp__stoprunningbatch(IN processgroup text DEFAULT NULL::text)
    LANGUAGE sql
    AS $_$
-- Installed by sprockit-orchestrator.
WITH stopping AS (
    UPDATE sprockit.Batch b SET StopStatus = 'Stopped', Revision = b.Revision + 1
    WHERE b.EndDateTime IS NULL AND b.StopStatus IS NULL
        AND b.ProcessGroup = coalesce(lower($1), b.ProcessGroup)
    RETURNING b.BatchId
)
INSERT INTO sprockit.Event (BatchId, EventDateTime, Message, IsWarning)
SELECT BatchId, clock_timestamp(), 'Stopped by ' || session_user || '.', false FROM stopping
$_$;


CREATE PROCEDURE sprockit.usp_setproperty(IN propertyname text, IN propertyvalue anycompatible)
    LANGUAGE plpgsql
    AS $_$
-- Installed by sprockit-orchestrator.
DECLARE
    wanted text := lower(propertyName);
    value text := trim(coalesce(propertyValue::text, ''));
    known sprockit.Property;
BEGIN
    SELECT * INTO known FROM sprockit.Property p WHERE lower(p.PropertyName) = wanted;
    IF NOT FOUND THEN
        RAISE 'There is no property %.', quote_nullable(propertyName);
    ELSIF known.PropertyName = 'SprockitVersion' THEN
        RAISE 'SprockitVersion is read-only.';
    ELSIF known.LeastValue IS NULL THEN
        IF value !~ '^[^[:cntrl:]]{1,128}$' THEN
            RAISE '% must be 1 to 128 printable characters.', known.PropertyName;
        END IF;
    ELSIF (CASE
        WHEN value ~ '^-?[0-9]{1,9}$' OR (known.DataType = 'FLOAT' AND value ~ '^-?[0-9]*\.[0-9]+$')
        THEN value::float8 NOT BETWEEN known.LeastValue AND known.GreatestValue
        ELSE true
    END) THEN
        RAISE '% must be a % from % to %, not %.', known.PropertyName,
            CASE known.DataType WHEN 'INT' THEN 'whole number' ELSE 'number' END,
            known.LeastValue, known.GreatestValue, quote_literal(value);
    END IF;
    UPDATE sprockit.Property p SET PropertyValue = value WHERE p.PropertyName = known.PropertyName;
END
$_$;


SET default_tablespace = '';

SET default_table_access_method = heap;

CREATE TABLE sprockit.alert (
    alertid integer NOT NULL,
    alertkey character varying(400) NOT NULL,
    batchid integer,
    raiseddatetime timestamp with time zone NOT NULL,
    title character varying NOT NULL,
    cause character varying NOT NULL,
    remedy character varying NOT NULL,
    closeddatetime timestamp with time zone
);


CREATE SEQUENCE sprockit.alert_alertid_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;


ALTER SEQUENCE sprockit.alert_alertid_seq OWNED BY sprockit.alert.alertid;


CREATE TABLE sprockit.alertdelivery (
    alertid integer NOT NULL,
    receiver character varying(16) NOT NULL,
    attempts integer NOT NULL,
    notbeforedatetime timestamp with time zone NOT NULL,
    sentdatetime timestamp with time zone,
    errormessage character varying
);


CREATE TABLE sprockit.backfillday (
    batchid integer NOT NULL,
    processgroup character varying(400) NOT NULL,
    signature character varying(64) NOT NULL,
    batchdate character varying(10) NOT NULL
);


CREATE TABLE sprockit.batch (
    batchid integer NOT NULL,
    processgroup character varying(400) NOT NULL,
    status character varying(16) NOT NULL,
    startdatetime timestamp with time zone NOT NULL,
    enddatetime timestamp with time zone,
    runnumber integer NOT NULL,
    runstartdatetime timestamp with time zone NOT NULL,
    stopstatus character varying(16),
    revision bigint NOT NULL,
    submittedby character varying(400) NOT NULL,
    origin character varying(16) NOT NULL,
    batchdate character varying(10) NOT NULL,
    ispartial boolean NOT NULL,
    context character varying NOT NULL,
    sprockitconfiguration xml NOT NULL,
    CONSTRAINT ck_batch_end CHECK (((((status)::text = 'Running'::text) AND (enddatetime IS NULL)) OR (((status)::text <> 'Running'::text) AND (enddatetime IS NOT NULL))))
);


CREATE SEQUENCE sprockit.batch_batchid_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;


ALTER SEQUENCE sprockit.batch_batchid_seq OWNED BY sprockit.batch.batchid;


CREATE TABLE sprockit.batchprocess (
    batchid integer NOT NULL,
    processid integer NOT NULL,
    definitionversion integer NOT NULL,
    declarationorder integer NOT NULL,
    loglevel integer NOT NULL,
    passoverreason character varying,
    skipnote character varying,
    startwatermark character varying,
    retriesused integer NOT NULL,
    notbeforedatetime timestamp with time zone,
    doubt character varying,
    earlierattempts character varying,
    sighting character varying,
    status character varying(16) NOT NULL,
    latestexecutionid integer
);


CREATE TABLE sprockit.batchtarget (
    batchid integer NOT NULL,
    processid integer NOT NULL,
    targetnumber integer NOT NULL,
    target character varying(400) NOT NULL,
    connectionname character varying(400) NOT NULL,
    databasename character varying(400),
    expectedseconds double precision,
    skipnote character varying,
    startwatermark character varying,
    retriesused integer NOT NULL,
    notbeforedatetime timestamp with time zone,
    doubt character varying,
    earlierattempts character varying,
    sighting character varying,
    status character varying(16) NOT NULL,
    latestexecutionid integer
);


CREATE TABLE sprockit.configurationrequest (
    configurationrequestid integer NOT NULL,
    requestdatetime timestamp with time zone NOT NULL,
    requestedby character varying(400) NOT NULL,
    processxml character varying NOT NULL,
    status character varying(16) NOT NULL,
    errormessage character varying
);


CREATE SEQUENCE sprockit.configurationrequest_configurationrequestid_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;


ALTER SEQUENCE sprockit.configurationrequest_configurationrequestid_seq OWNED BY sprockit.configurationrequest.configurationrequestid;


CREATE TABLE sprockit.deadline (
    batchid integer NOT NULL,
    processid integer NOT NULL,
    duedatetime timestamp with time zone NOT NULL
);


CREATE TABLE sprockit.dependency (
    processgroup character varying(400) NOT NULL,
    gatenumber integer NOT NULL,
    ispredecessor boolean NOT NULL,
    processid integer NOT NULL
);


CREATE TABLE sprockit.error (
    errorid integer NOT NULL,
    executionid integer NOT NULL,
    errordatetime timestamp with time zone NOT NULL,
    errornumber integer,
    sqlstate character varying(5),
    errormessage character varying NOT NULL,
    sourcedb character varying,
    sourceschema character varying,
    sourceobject character varying,
    sourceline integer
);


CREATE SEQUENCE sprockit.error_errorid_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;


ALTER SEQUENCE sprockit.error_errorid_seq OWNED BY sprockit.error.errorid;


CREATE TABLE sprockit.event (
    eventid integer NOT NULL,
    batchid integer NOT NULL,
    executionid integer,
    eventdatetime timestamp with time zone NOT NULL,
    message character varying NOT NULL,
    rowsaffected bigint,
    iswarning boolean NOT NULL
);


CREATE SEQUENCE sprockit.event_eventid_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;


ALTER SEQUENCE sprockit.event_eventid_seq OWNED BY sprockit.event.eventid;


CREATE TABLE sprockit.execution (
    executionid integer NOT NULL,
    batchid integer NOT NULL,
    processid integer NOT NULL,
    handlerid integer,
    definitionversion integer NOT NULL,
    processtype character varying(400) NOT NULL,
    isenabled boolean NOT NULL,
    target character varying(400),
    targetnumber integer NOT NULL,
    endstatus character varying(16) NOT NULL,
    reserveddatetime timestamp with time zone NOT NULL,
    startdatetime timestamp with time zone,
    heartbeatdatetime timestamp with time zone,
    enddatetime timestamp with time zone,
    isstoprequested boolean NOT NULL,
    orders character varying,
    effect character varying(16) NOT NULL,
    receipt character varying,
    isfenced boolean,
    ispassingfault boolean,
    unconfirmedsince timestamp with time zone,
    errornumber integer,
    errormessage character varying,
    executionconfiguration xml,
    watermark character varying,
    watermarkdatetime timestamp with time zone,
    outputtext character varying,
    findings character varying,
    followon character varying,
    CONSTRAINT ck_execution_end CHECK (((((endstatus)::text = ANY ((ARRAY['Reserved'::character varying, 'Running'::character varying])::text[])) AND (enddatetime IS NULL)) OR (((endstatus)::text <> ALL ((ARRAY['Reserved'::character varying, 'Running'::character varying])::text[])) AND (enddatetime IS NOT NULL))))
);


CREATE SEQUENCE sprockit.execution_executionid_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;


ALTER SEQUENCE sprockit.execution_executionid_seq OWNED BY sprockit.execution.executionid;


CREATE TABLE sprockit.followon (
    executionid integer NOT NULL,
    batchid integer NOT NULL,
    processgroup character varying(400) NOT NULL,
    status character varying(16) NOT NULL,
    startedbatchid integer,
    errormessage character varying
);


CREATE TABLE sprockit.handler (
    handlerid integer NOT NULL,
    batchid integer NOT NULL,
    handlername character varying(400) NOT NULL,
    workername character varying(400),
    status character varying(16) NOT NULL,
    startdatetime timestamp with time zone NOT NULL,
    enddatetime timestamp with time zone
);


CREATE SEQUENCE sprockit.handler_handlerid_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;


ALTER SEQUENCE sprockit.handler_handlerid_seq OWNED BY sprockit.handler.handlerid;


CREATE TABLE sprockit.indexmaintenancetask (
    indexmaintenancetaskid integer NOT NULL,
    executionid integer NOT NULL,
    fqresourcename character varying(400) NOT NULL,
    indexname character varying(400),
    fragmentation double precision,
    actiontaken character varying(16) NOT NULL,
    startdatetime timestamp with time zone NOT NULL,
    enddatetime timestamp with time zone NOT NULL,
    errormessage character varying
);


CREATE SEQUENCE sprockit.indexmaintenancetask_indexmaintenancetaskid_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;


ALTER SEQUENCE sprockit.indexmaintenancetask_indexmaintenancetaskid_seq OWNED BY sprockit.indexmaintenancetask.indexmaintenancetaskid;


CREATE TABLE sprockit.lease (
    installationid character varying(32) NOT NULL,
    holder character varying(400),
    reneweddatetime timestamp with time zone NOT NULL,
    leaseseconds double precision NOT NULL,
    revision bigint NOT NULL
);


CREATE TABLE sprockit.loggingconnection (
    connectionname character varying(400) NOT NULL
);


CREATE TABLE sprockit.parsedsql (
    texthash character varying(64) NOT NULL,
    summary character varying NOT NULL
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


CREATE TABLE sprockit.process (
    processid integer NOT NULL,
    processkey character varying(400) NOT NULL,
    fqprocessname character varying(400) NOT NULL,
    dbname character varying(400),
    schemaname character varying(400),
    processname character varying(400) NOT NULL,
    processtype character varying(400) NOT NULL,
    processgroup character varying(400) NOT NULL,
    priority integer NOT NULL,
    loglevel integer NOT NULL,
    isenabled boolean NOT NULL,
    isretired boolean NOT NULL,
    isinferred boolean NOT NULL,
    definitionversion integer NOT NULL,
    sourcefile character varying NOT NULL,
    sourceline integer NOT NULL,
    sourceposition integer NOT NULL,
    status character varying(16) NOT NULL,
    laststatusupdate timestamp with time zone,
    latestexecutionid integer,
    avgduration double precision,
    branchweight double precision,
    currentwatermark character varying
);


CREATE SEQUENCE sprockit.process_processid_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;


ALTER SEQUENCE sprockit.process_processid_seq OWNED BY sprockit.process.processid;


CREATE TABLE sprockit.processdefinition (
    processid integer NOT NULL,
    definitionversion integer NOT NULL,
    definition character varying NOT NULL,
    createddatetime timestamp with time zone NOT NULL
);


CREATE TABLE sprockit.property (
    propertyname character varying(128) NOT NULL,
    propertyvalue character varying NOT NULL,
    datatype character varying(128) NOT NULL,
    description character varying(512) NOT NULL,
    leastvalue double precision,
    greatestvalue double precision
);


CREATE VIEW sprockit.reservation AS
 SELECT execution.processid,
    execution.target,
    execution.executionid,
    execution.handlerid
   FROM sprockit.execution
  WHERE (execution.enddatetime IS NULL);


CREATE TABLE sprockit.resource (
    resourceid integer NOT NULL,
    processid integer NOT NULL,
    resourcekey character varying NOT NULL,
    fqresourcename character varying(400) NOT NULL,
    dbname character varying(400),
    schemaname character varying(400),
    resourcename character varying(400) NOT NULL,
    isinput boolean NOT NULL,
    isshared boolean NOT NULL,
    indexrebuildmode integer
);


CREATE SEQUENCE sprockit.resource_resourceid_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;


ALTER SEQUENCE sprockit.resource_resourceid_seq OWNED BY sprockit.resource.resourceid;


CREATE TABLE sprockit.schedule (
    schedulename character varying(400) NOT NULL,
    checkeddatetime timestamp with time zone NOT NULL
);


CREATE TABLE sprockit.schedulerun (
    schedulerunid integer NOT NULL,
    schedulename character varying(400) NOT NULL,
    duedatetime timestamp with time zone NOT NULL,
    outcome character varying(16) NOT NULL,
    batchid integer,
    message character varying
);


CREATE SEQUENCE sprockit.schedulerun_schedulerunid_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;


ALTER SEQUENCE sprockit.schedulerun_schedulerunid_seq OWNED BY sprockit.schedulerun.schedulerunid;


CREATE TABLE sprockit.service (
    servicename character varying(400) NOT NULL,
    servicetype character varying(16) NOT NULL,
    slots integer NOT NULL,
    queues character varying NOT NULL,
    softwareversion character varying(32) NOT NULL,
    heartbeatdatetime timestamp with time zone NOT NULL
);


CREATE TABLE sprockit.sourcefile (
    sourcefileid integer NOT NULL,
    processfile character varying NOT NULL,
    filepath character varying NOT NULL,
    fingerprint character varying(64) NOT NULL
);


CREATE SEQUENCE sprockit.sourcefile_sourcefileid_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;


ALTER SEQUENCE sprockit.sourcefile_sourcefileid_seq OWNED BY sprockit.sourcefile.sourcefileid;


CREATE TABLE sprockit.sqlactivity (
    sqlactivityid integer NOT NULL,
    sampledatetime timestamp with time zone NOT NULL,
    intervalseconds double precision NOT NULL,
    executionid integer,
    connectionname character varying(400) NOT NULL,
    chaindepth integer NOT NULL,
    sessionid integer NOT NULL,
    sessionstatus character varying(400),
    waittype character varying(400),
    waitresource character varying,
    waitseconds double precision,
    statementtext character varying,
    blockingsessionid integer,
    blockingexecutionid integer,
    blockinglogin character varying(400),
    blockingapplication character varying(400),
    blockingstatus character varying(400),
    blockingstatementtext character varying
);


CREATE SEQUENCE sprockit.sqlactivity_sqlactivityid_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;


ALTER SEQUENCE sprockit.sqlactivity_sqlactivityid_seq OWNED BY sprockit.sqlactivity.sqlactivityid;


CREATE TABLE sprockit.ssisperformancecounters (
    ssisperformancecounterid integer NOT NULL,
    sampledatetime timestamp with time zone NOT NULL,
    executionid integer,
    countername character varying(128) NOT NULL,
    countervalue bigint NOT NULL
);


CREATE SEQUENCE sprockit.ssisperformancecounters_ssisperformancecounterid_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;


ALTER SEQUENCE sprockit.ssisperformancecounters_ssisperformancecounterid_seq OWNED BY sprockit.ssisperformancecounters.ssisperformancecounterid;


CREATE TABLE sprockit.store_format (
    version_num character varying(32) NOT NULL
);


CREATE TABLE sprockit.targetwatermark (
    processid integer NOT NULL,
    target character varying(400) NOT NULL,
    currentwatermark character varying NOT NULL
);


CREATE VIEW sprockit.uvw_batch AS
 SELECT batch.batchid,
    batch.processgroup,
    batch.status,
    batch.startdatetime,
    batch.enddatetime,
    batch.submittedby,
    batch.origin,
    batch.batchdate,
    ( SELECT count(*) AS count_1
           FROM sprockit.batchprocess
          WHERE ((batchprocess.batchid = batch.batchid) AND ((COALESCE(batchprocess.passoverreason, ''::character varying))::text <> 'Not selected'::text))) AS processcount,
    ( SELECT count(*) AS count_2
           FROM sprockit.batchprocess
          WHERE ((batchprocess.batchid = batch.batchid) AND ((COALESCE(batchprocess.passoverreason, ''::character varying))::text <> 'Not selected'::text) AND ((batchprocess.status)::text = 'Done'::text))) AS donecount,
    ( SELECT count(*) AS count_3
           FROM sprockit.batchprocess
          WHERE ((batchprocess.batchid = batch.batchid) AND ((COALESCE(batchprocess.passoverreason, ''::character varying))::text <> 'Not selected'::text) AND ((batchprocess.status)::text = 'Errored'::text))) AS erroredcount,
    ( SELECT count(*) AS count_4
           FROM sprockit.batchprocess
          WHERE ((batchprocess.batchid = batch.batchid) AND ((COALESCE(batchprocess.passoverreason, ''::character varying))::text <> 'Not selected'::text) AND ((batchprocess.status)::text = 'Blocked'::text))) AS blockedcount
   FROM sprockit.batch;


CREATE VIEW sprockit.uvw_process AS
 SELECT process.processid,
    process.processkey,
    process.fqprocessname,
    process.dbname,
    process.schemaname,
    process.processname,
    process.processtype,
    process.processgroup,
    process.priority,
    process.loglevel,
    process.isenabled,
    process.isretired,
    process.isinferred,
    process.definitionversion,
    process.sourcefile,
    process.sourceline,
    process.sourceposition,
    process.status,
    process.laststatusupdate,
    process.latestexecutionid,
    process.avgduration,
    process.branchweight,
    process.currentwatermark,
    execution.startdatetime AS lateststartdatetime,
    execution.enddatetime AS latestenddatetime,
    execution.endstatus AS latestendstatus,
    execution.errormessage AS latesterrormessage
   FROM (sprockit.process
     LEFT JOIN sprockit.execution ON ((execution.executionid = process.latestexecutionid)))
  WHERE (process.isretired = false);


CREATE VIEW sprockit.uvw_processdependency AS
 SELECT DISTINCT predecessor.processid AS predecessorid,
    predecessor.fqprocessname AS predecessorfqname,
    predecessor.status AS predecessorstatus,
    successor.processid AS successorid,
    successor.fqprocessname AS successorfqname,
    successor.status AS successorstatus
   FROM (((sprockit.dependency gate_in
     JOIN sprockit.dependency gate_out ON ((((gate_in.processgroup)::text = (gate_out.processgroup)::text) AND (gate_in.gatenumber = gate_out.gatenumber))))
     JOIN sprockit.process predecessor ON ((predecessor.processid = gate_in.processid)))
     JOIN sprockit.process successor ON ((successor.processid = gate_out.processid)))
  WHERE ((gate_in.ispredecessor = true) AND (gate_out.ispredecessor = false));


CREATE VIEW sprockit.uvw_resource AS
 SELECT resource.resourceid,
    resource.processid,
    resource.resourcekey,
    resource.fqresourcename,
    resource.dbname,
    resource.schemaname,
    resource.resourcename,
    resource.isinput,
    resource.isshared,
    resource.indexrebuildmode,
    process.fqprocessname,
    process.processgroup
   FROM (sprockit.resource
     JOIN sprockit.process ON ((process.processid = resource.processid)));


ALTER TABLE ONLY sprockit.alert ALTER COLUMN alertid SET DEFAULT nextval('sprockit.alert_alertid_seq'::regclass);


ALTER TABLE ONLY sprockit.batch ALTER COLUMN batchid SET DEFAULT nextval('sprockit.batch_batchid_seq'::regclass);


ALTER TABLE ONLY sprockit.configurationrequest ALTER COLUMN configurationrequestid SET DEFAULT nextval('sprockit.configurationrequest_configurationrequestid_seq'::regclass);


ALTER TABLE ONLY sprockit.error ALTER COLUMN errorid SET DEFAULT nextval('sprockit.error_errorid_seq'::regclass);


ALTER TABLE ONLY sprockit.event ALTER COLUMN eventid SET DEFAULT nextval('sprockit.event_eventid_seq'::regclass);


ALTER TABLE ONLY sprockit.execution ALTER COLUMN executionid SET DEFAULT nextval('sprockit.execution_executionid_seq'::regclass);


ALTER TABLE ONLY sprockit.handler ALTER COLUMN handlerid SET DEFAULT nextval('sprockit.handler_handlerid_seq'::regclass);


ALTER TABLE ONLY sprockit.indexmaintenancetask ALTER COLUMN indexmaintenancetaskid SET DEFAULT nextval('sprockit.indexmaintenancetask_indexmaintenancetaskid_seq'::regclass);


ALTER TABLE ONLY sprockit.pendinglogentry ALTER COLUMN pendinglogentryid SET DEFAULT nextval('sprockit.pendinglogentry_pendinglogentryid_seq'::regclass);


ALTER TABLE ONLY sprockit.process ALTER COLUMN processid SET DEFAULT nextval('sprockit.process_processid_seq'::regclass);


ALTER TABLE ONLY sprockit.resource ALTER COLUMN resourceid SET DEFAULT nextval('sprockit.resource_resourceid_seq'::regclass);


ALTER TABLE ONLY sprockit.schedulerun ALTER COLUMN schedulerunid SET DEFAULT nextval('sprockit.schedulerun_schedulerunid_seq'::regclass);


ALTER TABLE ONLY sprockit.sourcefile ALTER COLUMN sourcefileid SET DEFAULT nextval('sprockit.sourcefile_sourcefileid_seq'::regclass);


ALTER TABLE ONLY sprockit.sqlactivity ALTER COLUMN sqlactivityid SET DEFAULT nextval('sprockit.sqlactivity_sqlactivityid_seq'::regclass);


ALTER TABLE ONLY sprockit.ssisperformancecounters ALTER COLUMN ssisperformancecounterid SET DEFAULT nextval('sprockit.ssisperformancecounters_ssisperformancecounterid_seq'::regclass);


COPY sprockit.alert (alertid, alertkey, batchid, raiseddatetime, title, cause, remedy, closeddatetime) FROM stdin;
1	failed 16	4	2027-01-08 01:24:10.737594+00	extract orders on west/west failed in batch 4 of group 'default'	division by zero. (script line 2)	Once it is mended, carry on with: orchestrator restart --batch 4	2027-01-08 01:24:10.737594+00
\.


COPY sprockit.alertdelivery (alertid, receiver, attempts, notbeforedatetime, sentdatetime, errormessage) FROM stdin;
\.


COPY sprockit.backfillday (batchid, processgroup, signature, batchdate) FROM stdin;
\.


COPY sprockit.batch (batchid, processgroup, status, startdatetime, enddatetime, runnumber, runstartdatetime, stopstatus, revision, submittedby, origin, batchdate, ispartial, context, sprockitconfiguration) FROM stdin;
1	scheduled	Done	2027-01-08 01:24:00.168031+00	2027-01-08 01:24:01.655395+00	1	2027-01-08 01:24:00.168031+00	\N	2	schedule minutely	Schedule	2027-01-08	f	{"parameters": {"project": {}, "given": {}, "given_by_process": {}, "built_in": {"batch_id": "1", "batch_start": "2027-01-08T01:24:00.168031+00:00", "batch_date": "2027-01-08"}, "from_settings": true}, "scopes": [{"warehouse": ["warehouse", "public", true, []], "east": ["east", "public", true, []], "west": ["west", "public", true, []], "regions": ["regions", "public", true, ["east", "west"]]}, [], {"regions": []}], "logging_connections": ["east", "west"], "retry": {"attempts": 0, "initial_interval": 1.0, "max_interval": 120.0, "multiplier": 2.0, "on": null, "safe_to_repeat": false}, "installation_id": "4e4d05a661844ab59a1792b7a0c7002c", "environment": null, "pools": {}, "due": "2027-01-08T01:24:00+00:00", "selection": [], "is_backfill": false, "follow_on_depth": 0}	<Properties><Property name="BatchTimeout" value="1425"/><Property name="DefaultIndexRebuildFragmentationThreshold" value="30"/><Property name="DefaultIndexRebuildMode" value="0"/><Property name="IndexMaintenanceLogLevel" value="1"/><Property name="LogRetentionPeriod" value="-1"/><Property name="ProcessManagerAgentJobName" value="RunSprockit"/><Property name="ProcessManagerPollInterval" value="10"/><Property name="RollingAverageBatchCount" value="10"/><Property name="RollingAverageBatchDays" value="127"/><Property name="SqlActivityRetentionPeriod" value="14"/><Property name="SsisPerfmonRetentionPeriod" value="14"/><Property name="SprockitVersion" value="0.1.0"/><Property name="MaxConcurrentHandlers" value="3"/></Properties>
2	default	Done	2027-01-08 01:24:03.83059+00	2027-01-08 01:24:05.354509+00	1	2027-01-08 01:24:03.83059+00	\N	2	etl@example	Manual	2027-01-08	f	{"parameters": {"project": {}, "given": {}, "given_by_process": {}, "built_in": {"batch_id": "2", "batch_start": "2027-01-08T01:24:03.830590+00:00", "batch_date": "2027-01-08"}, "from_settings": false}, "scopes": [{"warehouse": ["warehouse", "public", true, []], "east": ["east", "public", true, []], "west": ["west", "public", true, []], "regions": ["regions", "public", true, ["east", "west"]]}, [], {"regions": []}], "logging_connections": ["east", "west"], "retry": {"attempts": 0, "initial_interval": 1.0, "max_interval": 120.0, "multiplier": 2.0, "on": null, "safe_to_repeat": false}, "installation_id": "4e4d05a661844ab59a1792b7a0c7002c", "environment": null, "pools": {}, "due": "2027-01-08T01:24:03.830590+00:00", "selection": [], "is_backfill": false, "follow_on_depth": 0}	<Properties><Property name="BatchTimeout" value="1425"/><Property name="DefaultIndexRebuildFragmentationThreshold" value="30"/><Property name="DefaultIndexRebuildMode" value="0"/><Property name="IndexMaintenanceLogLevel" value="1"/><Property name="LogRetentionPeriod" value="-1"/><Property name="ProcessManagerAgentJobName" value="RunSprockit"/><Property name="ProcessManagerPollInterval" value="10"/><Property name="RollingAverageBatchCount" value="10"/><Property name="RollingAverageBatchDays" value="127"/><Property name="SqlActivityRetentionPeriod" value="14"/><Property name="SsisPerfmonRetentionPeriod" value="14"/><Property name="SprockitVersion" value="0.1.0"/><Property name="MaxConcurrentHandlers" value="3"/></Properties>
3	default	Done	2027-01-08 01:24:06.802408+00	2027-01-08 01:24:08.229955+00	1	2027-01-08 01:24:06.802408+00	\N	2	etl@example	Manual	2027-01-08	f	{"parameters": {"project": {}, "given": {}, "given_by_process": {}, "built_in": {"batch_id": "3", "batch_start": "2027-01-08T01:24:06.802408+00:00", "batch_date": "2027-01-08"}, "from_settings": false}, "scopes": [{"warehouse": ["warehouse", "public", true, []], "east": ["east", "public", true, []], "west": ["west", "public", true, []], "regions": ["regions", "public", true, ["east", "west"]]}, [], {"regions": []}], "logging_connections": ["east", "west"], "retry": {"attempts": 0, "initial_interval": 1.0, "max_interval": 120.0, "multiplier": 2.0, "on": null, "safe_to_repeat": false}, "installation_id": "4e4d05a661844ab59a1792b7a0c7002c", "environment": null, "pools": {}, "due": "2027-01-08T01:24:06.802408+00:00", "selection": [], "is_backfill": false, "follow_on_depth": 0}	<Properties><Property name="BatchTimeout" value="1425"/><Property name="DefaultIndexRebuildFragmentationThreshold" value="30"/><Property name="DefaultIndexRebuildMode" value="0"/><Property name="IndexMaintenanceLogLevel" value="1"/><Property name="LogRetentionPeriod" value="-1"/><Property name="ProcessManagerAgentJobName" value="RunSprockit"/><Property name="ProcessManagerPollInterval" value="10"/><Property name="RollingAverageBatchCount" value="10"/><Property name="RollingAverageBatchDays" value="127"/><Property name="SqlActivityRetentionPeriod" value="14"/><Property name="SsisPerfmonRetentionPeriod" value="14"/><Property name="SprockitVersion" value="0.1.0"/><Property name="MaxConcurrentHandlers" value="3"/></Properties>
4	default	Errored	2027-01-08 01:24:09.593906+00	2027-01-08 01:24:10.816517+00	1	2027-01-08 01:24:09.593906+00	\N	2	etl@example	Manual	2027-01-08	f	{"parameters": {"project": {}, "given": {}, "given_by_process": {}, "built_in": {"batch_id": "4", "batch_start": "2027-01-08T01:24:09.593906+00:00", "batch_date": "2027-01-08"}, "from_settings": false}, "scopes": [{"warehouse": ["warehouse", "public", true, []], "east": ["east", "public", true, []], "west": ["west", "public", true, []], "regions": ["regions", "public", true, ["east", "west"]]}, [], {"regions": []}], "logging_connections": ["east", "west"], "retry": {"attempts": 0, "initial_interval": 1.0, "max_interval": 120.0, "multiplier": 2.0, "on": null, "safe_to_repeat": false}, "installation_id": "4e4d05a661844ab59a1792b7a0c7002c", "environment": null, "pools": {}, "due": "2027-01-08T01:24:09.593906+00:00", "selection": [], "is_backfill": false, "follow_on_depth": 0}	<Properties><Property name="BatchTimeout" value="1425"/><Property name="DefaultIndexRebuildFragmentationThreshold" value="30"/><Property name="DefaultIndexRebuildMode" value="0"/><Property name="IndexMaintenanceLogLevel" value="1"/><Property name="LogRetentionPeriod" value="-1"/><Property name="ProcessManagerAgentJobName" value="RunSprockit"/><Property name="ProcessManagerPollInterval" value="10"/><Property name="RollingAverageBatchCount" value="10"/><Property name="RollingAverageBatchDays" value="127"/><Property name="SqlActivityRetentionPeriod" value="14"/><Property name="SsisPerfmonRetentionPeriod" value="14"/><Property name="SprockitVersion" value="0.1.0"/><Property name="MaxConcurrentHandlers" value="3"/></Properties>
\.


COPY sprockit.batchprocess (batchid, processid, definitionversion, declarationorder, loglevel, passoverreason, skipnote, startwatermark, retriesused, notbeforedatetime, doubt, earlierattempts, sighting, status, latestexecutionid) FROM stdin;
1	5	1	0	1	\N	\N	\N	0	\N	\N	\N	\N	Done	1
2	2	1	1	1	\N	\N	\N	0	\N	\N	[3]	\N	Done	3
2	1	1	0	1	\N	\N	\N	0	\N	\N	\N	\N	Done	5
2	3	1	2	1	\N	\N	\N	0	\N	\N	[6]	\N	Done	6
2	4	1	3	1	\N	\N	\N	0	\N	\N	\N	\N	Done	7
3	1	1	0	1	\N	\N	\N	0	\N	\N	\N	\N	Done	11
3	2	1	1	1	\N	\N	2	0	\N	\N	[9]	\N	Done	9
3	3	1	2	1	\N	\N	\N	0	\N	\N	[12]	\N	Done	12
3	4	1	3	1	\N	\N	\N	0	\N	\N	\N	\N	Done	13
4	1	1	0	1	\N	\N	\N	0	\N	\N	\N	\N	Errored	16
4	3	1	2	1	\N	\N	\N	0	\N	\N	\N	\N	Blocked	\N
4	4	1	3	1	\N	\N	\N	0	\N	\N	\N	\N	Blocked	\N
4	2	1	1	1	\N	\N	4	0	\N	\N	[15]	\N	Done	15
\.


COPY sprockit.batchtarget (batchid, processid, targetnumber, target, connectionname, databasename, expectedseconds, skipnote, startwatermark, retriesused, notbeforedatetime, doubt, earlierattempts, sighting, status, latestexecutionid) FROM stdin;
2	1	2	west/west	west	west	\N	\N	\N	0	\N	\N	[5]	\N	Done	5
2	1	1	east/east	east	east	\N	\N	\N	0	\N	\N	[4]	\N	Done	4
3	1	1	east/east	east	east	0.376094	\N	2	0	\N	\N	[10]	\N	Done	10
3	1	2	west/west	west	west	0.332449	\N	102	0	\N	\N	[11]	\N	Done	11
4	1	1	west/west	west	west	0.267581	\N	104	0	\N	\N	[16]	\N	Errored	16
4	1	2	east/east	east	east	0.241735	\N	4	0	\N	\N	[17]	\N	Done	17
\.


COPY sprockit.configurationrequest (configurationrequestid, requestdatetime, requestedby, processxml, status, errormessage) FROM stdin;
\.


COPY sprockit.deadline (batchid, processid, duedatetime) FROM stdin;
\.


COPY sprockit.dependency (processgroup, gatenumber, ispredecessor, processid) FROM stdin;
default	0	t	1
default	0	f	3
default	1	t	3
default	1	f	4
default	2	t	1
default	2	f	3
\.


COPY sprockit.error (errorid, executionid, errordatetime, errornumber, sqlstate, errormessage, sourcedb, sourceschema, sourceobject, sourceline) FROM stdin;
1	16	2027-01-08 01:24:10.543178+00	22012	22012	division by zero. (script line 2)	west	\N	\N	2
\.


COPY sprockit.event (eventid, batchid, executionid, eventdatetime, message, rowsaffected, iswarning) FROM stdin;
\.


COPY sprockit.execution (executionid, batchid, processid, handlerid, definitionversion, processtype, isenabled, target, targetnumber, endstatus, reserveddatetime, startdatetime, heartbeatdatetime, enddatetime, isstoprequested, orders, effect, receipt, isfenced, ispassingfault, unconfirmedsince, errornumber, errormessage, executionconfiguration, watermark, watermarkdatetime, outputtext, findings, followon) FROM stdin;
1	1	5	1	1	Command	t	\N	0	Done	2027-01-08 01:24:00.852089+00	2027-01-08 01:24:00.852089+00	\N	2027-01-08 01:24:00.870796+00	f	\N	Complete	\N	f	\N	\N	\N	\N	\N	\N	\N	\N	\N	\N
3	2	2	3	1	Sql	t	\N	0	Done	2027-01-08 01:24:04.711144+00	2027-01-08 01:24:04.711144+00	2027-01-08 01:24:04.881632+00	2027-01-08 01:24:05.044277+00	f	\N	Complete	807 	t	\N	\N	\N	\N	<Properties><Property name="SprockitProcessWatermark" value="2"/></Properties>	2	2027-01-08 01:24:04.740859+00	Rows for all_refunds: 2\n	\N	\N
5	2	1	4	1	Sql	t	west/west	2	Done	2027-01-08 01:24:04.763264+00	2027-01-08 01:24:04.763264+00	2027-01-08 01:24:05.000847+00	2027-01-08 01:24:05.095713+00	f	\N	Complete	813 	t	\N	\N	\N	\N	<Properties><Property name="SprockitProcessWatermark" value="102"/></Properties>	102	2027-01-08 01:24:04.803708+00	Rows for all_orders: 2\n	\N	\N
4	2	1	2	1	Sql	t	east/east	1	Done	2027-01-08 01:24:04.763264+00	2027-01-08 01:24:04.763264+00	2027-01-08 01:24:04.984823+00	2027-01-08 01:24:05.139358+00	f	\N	Complete	810 	t	\N	\N	\N	\N	<Properties><Property name="SprockitProcessWatermark" value="2"/></Properties>	2	2027-01-08 01:24:04.796264+00	Rows for all_orders: 2\n	\N	\N
6	2	3	2	1	Sql	t	\N	0	Done	2027-01-08 01:24:05.195725+00	2027-01-08 01:24:05.195725+00	2027-01-08 01:24:05.251692+00	2027-01-08 01:24:05.243396+00	f	\N	Complete	818 	t	\N	\N	\N	\N	\N	\N	\N	Rows for totals: 1\n	\N	\N
7	2	4	2	1	Command	t	\N	0	Done	2027-01-08 01:24:05.264111+00	2027-01-08 01:24:05.264111+00	\N	2027-01-08 01:24:05.274467+00	f	\N	Complete	\N	f	\N	\N	\N	\N	\N	\N	\N	Geladen: größer\n	\N	\N
10	3	1	5	1	Sql	t	east/east	1	Done	2027-01-08 01:24:07.781731+00	2027-01-08 01:24:07.781731+00	2027-01-08 01:24:07.893341+00	2027-01-08 01:24:08.023466+00	f	\N	Complete	834 	t	\N	\N	\N	\N	<Properties><Property name="SprockitProcessWatermark" value="4"/></Properties>	4	2027-01-08 01:24:07.807187+00	Rows for all_orders: 2\n	\N	\N
11	3	1	7	1	Sql	t	west/west	2	Done	2027-01-08 01:24:07.781731+00	2027-01-08 01:24:07.781731+00	2027-01-08 01:24:07.901059+00	2027-01-08 01:24:08.049312+00	f	\N	Complete	837 	t	\N	\N	\N	\N	<Properties><Property name="SprockitProcessWatermark" value="104"/></Properties>	104	2027-01-08 01:24:07.820941+00	Rows for all_orders: 2\n	\N	\N
9	3	2	6	1	Sql	t	\N	0	Done	2027-01-08 01:24:07.74082+00	2027-01-08 01:24:07.74082+00	2027-01-08 01:24:07.923436+00	2027-01-08 01:24:08.096363+00	f	\N	Complete	840 	t	\N	\N	\N	\N	<Properties><Property name="SprockitProcessWatermark" value="4"/></Properties>	4	2027-01-08 01:24:07.79935+00	Rows for all_refunds: 2\n	\N	\N
12	3	3	7	1	Sql	t	\N	0	Done	2027-01-08 01:24:08.110378+00	2027-01-08 01:24:08.110378+00	2027-01-08 01:24:08.160843+00	2027-01-08 01:24:08.167684+00	f	\N	Complete	845 	t	\N	\N	\N	\N	\N	\N	\N	Rows for totals: 1\n	\N	\N
13	3	4	7	1	Command	t	\N	0	Done	2027-01-08 01:24:08.187295+00	2027-01-08 01:24:08.187295+00	\N	2027-01-08 01:24:08.190288+00	f	\N	Complete	\N	f	\N	\N	\N	\N	\N	\N	\N	Geladen: größer\n	\N	\N
16	4	1	8	1	Sql	t	west/west	1	Errored	2027-01-08 01:24:10.482544+00	2027-01-08 01:24:10.482544+00	\N	2027-01-08 01:24:10.543178+00	f	\N	RolledBack	\N	f	\N	\N	22012	division by zero. (script line 2)	<Properties><Property name="SprockitProcessWatermark" value="106"/></Properties>	106	2027-01-08 01:24:10.540516+00	\N	\N	\N
17	4	1	10	1	Sql	t	east/east	2	Done	2027-01-08 01:24:10.482544+00	2027-01-08 01:24:10.482544+00	2027-01-08 01:24:10.632219+00	2027-01-08 01:24:10.708327+00	f	\N	Complete	864 	t	\N	\N	\N	\N	<Properties><Property name="SprockitProcessWatermark" value="6"/></Properties>	6	2027-01-08 01:24:10.524419+00	Rows for all_orders: 2\n	\N	\N
15	4	2	9	1	Sql	t	\N	0	Done	2027-01-08 01:24:10.448697+00	2027-01-08 01:24:10.448697+00	2027-01-08 01:24:10.617179+00	2027-01-08 01:24:10.766644+00	f	\N	Complete	861 	t	\N	\N	\N	\N	<Properties><Property name="SprockitProcessWatermark" value="6"/></Properties>	6	2027-01-08 01:24:10.508732+00	Rows for all_refunds: 2\n	\N	\N
\.


COPY sprockit.followon (executionid, batchid, processgroup, status, startedbatchid, errormessage) FROM stdin;
\.


COPY sprockit.handler (handlerid, batchid, handlername, workername, status, startdatetime, enddatetime) FROM stdin;
1	1	etl@example:23904	\N	Finished	2027-01-08 01:24:00.865072+00	2027-01-08 01:24:01.655395+00
2	2	etl@example:24016	\N	Finished	2027-01-08 01:24:04.725131+00	2027-01-08 01:24:05.354509+00
3	2	etl@example:24018	\N	Finished	2027-01-08 01:24:04.741367+00	2027-01-08 01:24:05.354509+00
4	2	etl@example:24029	\N	Finished	2027-01-08 01:24:04.794749+00	2027-01-08 01:24:05.354509+00
5	3	etl@example:24169	\N	Finished	2027-01-08 01:24:07.757539+00	2027-01-08 01:24:08.229955+00
6	3	etl@example:24174	\N	Finished	2027-01-08 01:24:07.768908+00	2027-01-08 01:24:08.229955+00
7	3	etl@example:24180	\N	Finished	2027-01-08 01:24:07.819207+00	2027-01-08 01:24:08.229955+00
8	4	etl@example:24357	\N	Finished	2027-01-08 01:24:10.4556+00	2027-01-08 01:24:10.816517+00
9	4	etl@example:24360	\N	Finished	2027-01-08 01:24:10.46824+00	2027-01-08 01:24:10.816517+00
10	4	etl@example:24369	\N	Finished	2027-01-08 01:24:10.514321+00	2027-01-08 01:24:10.816517+00
\.


COPY sprockit.indexmaintenancetask (indexmaintenancetaskid, executionid, fqresourcename, indexname, fragmentation, actiontaken, startdatetime, enddatetime, errormessage) FROM stdin;
\.


COPY sprockit.lease (installationid, holder, reneweddatetime, leaseseconds, revision) FROM stdin;
4e4d05a661844ab59a1792b7a0c7002c	\N	2027-01-08 01:24:10.816517+00	30	15
\.


COPY sprockit.loggingconnection (connectionname) FROM stdin;
east
west
\.


COPY sprockit.parsedsql (texthash, summary) FROM stdin;
769a3092403fb3b62c3fa348d72a76f502c1b3cea7bb4eb97d02cc59b9ff2180	[["call",["log_orders_watermark"],1,"CALL log_orders_watermark(:sprockitExecutionId)","procedure",null,[],[],[]],["call",["cast"],2,"SELECT id, 60 / quantity AS price FROM orders WHERE id > CAST(:SprockitProcessWatermark AS int)","function","optional",[],[],[]],["read",["orders"],2,null,"","source",[],[],[]]]
9ef285c5aa7b999c047ff5596c7d5f8ba1d8457258635bd3aadae0ecd66a2160	[["define",["public","log_orders_watermark"],1,"CREATE OR REPLACE PROCEDURE public.log_orders_watermark(IN execution_id integer) LANGUAGE plpgsql AS $procedure$ DECLARE max_id int := (SELECT max(id) FROM orders); BEGIN CALL sprockit.usp__LogExec...","procedure",null,[],["1"],[["call",["max"],4,"max_id int := (SELECT max(id) FROM orders)","function","optional",[],[],[]],["read",["orders"],4,null,"","source",[],[],[]],["call",["sprockit","usp__logexecutionproperty"],6,"CALL sprockit.usp__LogExecutionProperty(execution_id, 'SprockitProcessWatermark', max_id)","procedure",null,[],[],[]]]]]
e7eacdda6a5896e711bb47326557abf3980f308b686880ec82f0af13971c3fb0	[["call",["count"],1,"SELECT count(*) AS order_count FROM all_orders","function","optional",[],[],[]],["read",["all_orders"],1,null,"","source",[],[],[]]]
6778546388890c69cb260c6ea2241cf8850df77fa21686af9837a6b92ef68c43	[["call",["log_refunds_watermark"],1,"CALL log_refunds_watermark(:sprockitExecutionId)","procedure",null,[],[],[]],["call",["cast"],2,"SELECT id FROM refunds WHERE id > CAST(:SprockitProcessWatermark AS int)","function","optional",[],[],[]],["read",["refunds"],2,null,"","source",[],[],[]]]
3b9639a72ee254be64fe4fee8a40a4f024dd37e0db2ae6ac619d10ee2c22f8ec	[["define",["public","log_refunds_watermark"],1,"CREATE OR REPLACE PROCEDURE public.log_refunds_watermark(IN execution_id integer) LANGUAGE plpgsql AS $procedure$ DECLARE max_id int := (SELECT max(id) FROM refunds); BEGIN CALL sprockit.usp__LogEx...","procedure",null,[],["1"],[["call",["max"],4,"max_id int := (SELECT max(id) FROM refunds)","function","optional",[],[],[]],["read",["refunds"],4,null,"","source",[],[],[]],["call",["sprockit","usp__logexecutionproperty"],6,"CALL sprockit.usp__LogExecutionProperty(execution_id, 'SprockitProcessWatermark', max_id)","procedure",null,[],[],[]]]]]
\.


COPY sprockit.pendinglogentry (pendinglogentryid, executionid, loggeddatetime, propertyname, entrytext, rowsaffected, iswarning) FROM stdin;
\.


COPY sprockit.process (processid, processkey, fqprocessname, dbname, schemaname, processname, processtype, processgroup, priority, loglevel, isenabled, isretired, isinferred, definitionversion, sourcefile, sourceline, sourceposition, status, laststatusupdate, latestexecutionid, avgduration, branchweight, currentwatermark) FROM stdin;
5	tick	tick	\N	\N	tick	Command	scheduled	100	1	t	f	f	1	processes/all.xml	10	4	Done	2027-01-08 01:24:01.655395+00	1	0.018707	0.018707	\N
1	extract orders	extract orders	\N	\N	extract orders	Sql	default	100	1	t	f	t	1	processes/all.xml	2	0	Errored	2027-01-08 01:24:10.816517+00	16	0.3218375	0.3810005	\N
2	extract refunds	extract refunds	\N	\N	extract refunds	Sql	default	100	1	t	f	t	1	processes/all.xml	5	1	Done	2027-01-08 01:24:10.816517+00	15	0.33554100000000003	0.33554100000000003	6
3	count orders	count orders	\N	\N	count orders	Sql	default	100	1	t	f	t	1	processes/all.xml	8	2	Blocked	2027-01-08 01:24:10.816517+00	12	0.0524885	0.059163	\N
4	announce	announce	\N	\N	announce	Command	default	100	1	t	f	f	1	processes/all.xml	9	3	Blocked	2027-01-08 01:24:10.816517+00	13	0.0066745	0.0066745	\N
\.


COPY sprockit.processdefinition (processid, definitionversion, definition, createddatetime) FROM stdin;
1	1	{"name":"extract orders","kind":"Sql","body":"CALL log_orders_watermark(:sprockitExecutionId);\\n        SELECT id, 60 / quantity AS price FROM orders WHERE id > CAST(:SprockitProcessWatermark AS int)","outputs":[["warehouse..all_orders",false,null]],"parameters":[["SprockitProcessWatermark","0",null]],"infer":true,"inferred":[["public.log_orders_watermark","public.orders"],[],[],[],true,false,false],"target_group":"regions","output_table":["warehouse","all_orders",false,1000]}	2027-01-08 01:23:32.657045+00
2	1	{"name":"extract refunds","kind":"Sql","body":"CALL log_refunds_watermark(:sprockitExecutionId);\\n        SELECT id FROM refunds WHERE id > CAST(:SprockitProcessWatermark AS int)","outputs":[["warehouse..all_refunds",false,null]],"parameters":[["SprockitProcessWatermark","0",null]],"infer":true,"inferred":[["public.log_refunds_watermark","public.refunds"],[],[],[],true,false,false],"connection":"east","output_table":["warehouse","all_refunds",false,1000]}	2027-01-08 01:23:32.657045+00
3	1	{"name":"count orders","kind":"Sql","body":"SELECT count(*) AS order_count FROM all_orders","outputs":[["warehouse..totals",false,null]],"after":["extract orders"],"infer":true,"inferred":[["public.all_orders"],[],[],[],true,false,false],"connection":"warehouse","output_table":["warehouse","totals",true,1000]}	2027-01-08 01:23:32.657045+00
4	1	{"name":"announce","kind":"Command","body":"echo 'Geladen: gr\\u00f6\\u00dfer'","after":["count orders"]}	2027-01-08 01:23:32.657045+00
5	1	{"name":"tick","kind":"Command","body":"true","group":"scheduled"}	2027-01-08 01:23:32.657045+00
\.


COPY sprockit.property (propertyname, propertyvalue, datatype, description, leastvalue, greatestvalue) FROM stdin;
BatchTimeout	1425	FLOAT	Minutes after its start or restart at which a batch is stopped.	0.001	32767
DefaultIndexRebuildFragmentationThreshold	30	FLOAT	Percent of fragmentation that an index may have without being maintained.	0	100
DefaultIndexRebuildMode	0	INT	Index maintenance on outputs: 0 none, 1 reorganise, 2 rebuild.	0	2
IndexMaintenanceLogLevel	1	INT	Index maintenance recorded: 0 failures, 1 work done, 2 every index examined.	0	2
LogRetentionPeriod	-1	INT	Days of history kept; -1 keeps all.	-1	32767
ProcessManagerAgentJobName	RunSprockit	NVARCHAR	The coordinator's name in status and logs.	\N	\N
ProcessManagerPollInterval	10	FLOAT	Seconds between activity samples, and before unclaimed work is published again.	0.01	32767
RollingAverageBatchCount	10	INT	How many of a process's latest successes make its average duration.	1	32767
RollingAverageBatchDays	127	INT	Weekdays whose batches count in averages: add 1 for Sunday, 2 Monday ... 64 Saturday.	0	127
SqlActivityRetentionPeriod	14	INT	Days of SqlActivity kept; -1 keeps all.	-1	32767
SsisPerfmonRetentionPeriod	14	INT	Days of SsisPerformanceCounters kept; -1 keeps all.	-1	32767
SprockitVersion	0.1.0	NVARCHAR	The installed version.	\N	\N
MaxConcurrentHandlers	3	INT	Most processes running at once over the fleet, and a worker's default concurrency.	1	32767
\.


COPY sprockit.resource (resourceid, processid, resourcekey, fqresourcename, dbname, schemaname, resourcename, isinput, isshared, indexrebuildmode) FROM stdin;
1	3	warehouse.public.all_orders	public.all_orders	\N	public	all_orders	t	f	\N
2	1	warehouse.public.all_orders	warehouse..all_orders	warehouse		all_orders	f	f	\N
3	1	regions.public.log_orders_watermark	public.log_orders_watermark	\N	public	log_orders_watermark	t	f	\N
4	1	east.public.log_orders_watermark	public.log_orders_watermark	\N	public	log_orders_watermark	t	f	\N
5	1	west.public.log_orders_watermark	public.log_orders_watermark	\N	public	log_orders_watermark	t	f	\N
6	1	regions.public.orders	public.orders	\N	public	orders	t	f	\N
7	1	east.public.orders	public.orders	\N	public	orders	t	f	\N
8	1	west.public.orders	public.orders	\N	public	orders	t	f	\N
9	2	warehouse.public.all_refunds	warehouse..all_refunds	warehouse		all_refunds	f	f	\N
10	2	east.public.log_refunds_watermark	public.log_refunds_watermark	\N	public	log_refunds_watermark	t	f	\N
11	2	east.public.refunds	public.refunds	\N	public	refunds	t	f	\N
12	3	warehouse.public.totals	warehouse..totals	warehouse		totals	f	f	\N
\.


COPY sprockit.schedule (schedulename, checkeddatetime) FROM stdin;
minutely	2027-01-08 01:24:00+00
\.


COPY sprockit.schedulerun (schedulerunid, schedulename, duedatetime, outcome, batchid, message) FROM stdin;
1	minutely	2027-01-08 01:24:00+00	Started	1	\N
\.


COPY sprockit.service (servicename, servicetype, slots, queues, softwareversion, heartbeatdatetime) FROM stdin;
\.


COPY sprockit.sourcefile (sourcefileid, processfile, filepath, fingerprint) FROM stdin;
1	processes/all.xml	processes/all.xml	87cfedf19c66cc6554086327cfb47f8a5e0617ee289295462ba0bcdad0991ecf
\.


COPY sprockit.sqlactivity (sqlactivityid, sampledatetime, intervalseconds, executionid, connectionname, chaindepth, sessionid, sessionstatus, waittype, waitresource, waitseconds, statementtext, blockingsessionid, blockingexecutionid, blockinglogin, blockingapplication, blockingstatus, blockingstatementtext) FROM stdin;
\.


COPY sprockit.ssisperformancecounters (ssisperformancecounterid, sampledatetime, executionid, countername, countervalue) FROM stdin;
\.


COPY sprockit.store_format (version_num) FROM stdin;
0001
\.


COPY sprockit.targetwatermark (processid, target, currentwatermark) FROM stdin;
1	west/west	104
1	east/east	6
\.


SELECT pg_catalog.setval('sprockit.alert_alertid_seq', 1, true);


SELECT pg_catalog.setval('sprockit.batch_batchid_seq', 4, true);


SELECT pg_catalog.setval('sprockit.configurationrequest_configurationrequestid_seq', 1, false);


SELECT pg_catalog.setval('sprockit.error_errorid_seq', 1, true);


SELECT pg_catalog.setval('sprockit.event_eventid_seq', 1, false);


SELECT pg_catalog.setval('sprockit.execution_executionid_seq', 17, true);


SELECT pg_catalog.setval('sprockit.handler_handlerid_seq', 10, true);


SELECT pg_catalog.setval('sprockit.indexmaintenancetask_indexmaintenancetaskid_seq', 1, false);


SELECT pg_catalog.setval('sprockit.pendinglogentry_pendinglogentryid_seq', 1, false);


SELECT pg_catalog.setval('sprockit.process_processid_seq', 5, true);


SELECT pg_catalog.setval('sprockit.resource_resourceid_seq', 12, true);


SELECT pg_catalog.setval('sprockit.schedulerun_schedulerunid_seq', 1, true);


SELECT pg_catalog.setval('sprockit.sourcefile_sourcefileid_seq', 1, true);


SELECT pg_catalog.setval('sprockit.sqlactivity_sqlactivityid_seq', 1, false);


SELECT pg_catalog.setval('sprockit.ssisperformancecounters_ssisperformancecounterid_seq', 1, false);


ALTER TABLE ONLY sprockit.alert
    ADD CONSTRAINT alert_pkey PRIMARY KEY (alertid);


ALTER TABLE ONLY sprockit.alertdelivery
    ADD CONSTRAINT alertdelivery_pkey PRIMARY KEY (alertid, receiver);


ALTER TABLE ONLY sprockit.backfillday
    ADD CONSTRAINT backfillday_pkey PRIMARY KEY (batchid);


ALTER TABLE ONLY sprockit.batch
    ADD CONSTRAINT batch_pkey PRIMARY KEY (batchid);


ALTER TABLE ONLY sprockit.batchprocess
    ADD CONSTRAINT batchprocess_pkey PRIMARY KEY (batchid, processid);


ALTER TABLE ONLY sprockit.batchtarget
    ADD CONSTRAINT batchtarget_pkey PRIMARY KEY (batchid, processid, targetnumber);


ALTER TABLE ONLY sprockit.configurationrequest
    ADD CONSTRAINT configurationrequest_pkey PRIMARY KEY (configurationrequestid);


ALTER TABLE ONLY sprockit.deadline
    ADD CONSTRAINT deadline_pkey PRIMARY KEY (batchid, processid);


ALTER TABLE ONLY sprockit.dependency
    ADD CONSTRAINT dependency_pkey PRIMARY KEY (processgroup, gatenumber, ispredecessor, processid);


ALTER TABLE ONLY sprockit.error
    ADD CONSTRAINT error_pkey PRIMARY KEY (errorid);


ALTER TABLE ONLY sprockit.event
    ADD CONSTRAINT event_pkey PRIMARY KEY (eventid);


ALTER TABLE ONLY sprockit.execution
    ADD CONSTRAINT execution_pkey PRIMARY KEY (executionid);


ALTER TABLE ONLY sprockit.followon
    ADD CONSTRAINT followon_pkey PRIMARY KEY (executionid);


ALTER TABLE ONLY sprockit.handler
    ADD CONSTRAINT handler_pkey PRIMARY KEY (handlerid);


ALTER TABLE ONLY sprockit.indexmaintenancetask
    ADD CONSTRAINT indexmaintenancetask_pkey PRIMARY KEY (indexmaintenancetaskid);


ALTER TABLE ONLY sprockit.lease
    ADD CONSTRAINT lease_pkey PRIMARY KEY (installationid);


ALTER TABLE ONLY sprockit.loggingconnection
    ADD CONSTRAINT loggingconnection_pkey PRIMARY KEY (connectionname);


ALTER TABLE ONLY sprockit.parsedsql
    ADD CONSTRAINT parsedsql_pkey PRIMARY KEY (texthash);


ALTER TABLE ONLY sprockit.pendinglogentry
    ADD CONSTRAINT pendinglogentry_pkey PRIMARY KEY (pendinglogentryid);


ALTER TABLE ONLY sprockit.process
    ADD CONSTRAINT process_pkey PRIMARY KEY (processid);


ALTER TABLE ONLY sprockit.processdefinition
    ADD CONSTRAINT processdefinition_pkey PRIMARY KEY (processid, definitionversion);


ALTER TABLE ONLY sprockit.property
    ADD CONSTRAINT property_pkey PRIMARY KEY (propertyname);


ALTER TABLE ONLY sprockit.resource
    ADD CONSTRAINT resource_pkey PRIMARY KEY (resourceid);


ALTER TABLE ONLY sprockit.schedule
    ADD CONSTRAINT schedule_pkey PRIMARY KEY (schedulename);


ALTER TABLE ONLY sprockit.schedulerun
    ADD CONSTRAINT schedulerun_pkey PRIMARY KEY (schedulerunid);


ALTER TABLE ONLY sprockit.service
    ADD CONSTRAINT service_pkey PRIMARY KEY (servicename);


ALTER TABLE ONLY sprockit.sourcefile
    ADD CONSTRAINT sourcefile_pkey PRIMARY KEY (sourcefileid);


ALTER TABLE ONLY sprockit.sqlactivity
    ADD CONSTRAINT sqlactivity_pkey PRIMARY KEY (sqlactivityid);


ALTER TABLE ONLY sprockit.ssisperformancecounters
    ADD CONSTRAINT ssisperformancecounters_pkey PRIMARY KEY (ssisperformancecounterid);


ALTER TABLE ONLY sprockit.store_format
    ADD CONSTRAINT store_format_pkc PRIMARY KEY (version_num);


ALTER TABLE ONLY sprockit.targetwatermark
    ADD CONSTRAINT targetwatermark_pkey PRIMARY KEY (processid, target);


CREATE INDEX ix_alert_open ON sprockit.alert USING btree (alertid) WHERE (closeddatetime IS NULL);


CREATE INDEX ix_backfill_day ON sprockit.backfillday USING btree (batchdate);


CREATE INDEX ix_batch_group ON sprockit.batch USING btree (processgroup, batchid);


CREATE INDEX ix_error_execution ON sprockit.error USING btree (executionid);


CREATE INDEX ix_event_batch ON sprockit.event USING btree (batchid, eventid);


CREATE INDEX ix_event_execution ON sprockit.event USING btree (executionid);


CREATE INDEX ix_execution_batch ON sprockit.execution USING btree (batchid, executionid);


CREATE INDEX ix_execution_follow_on ON sprockit.execution USING btree (batchid) WHERE (followon IS NOT NULL);


CREATE INDEX ix_execution_process ON sprockit.execution USING btree (processid, executionid);


CREATE INDEX ix_execution_unconfirmed ON sprockit.execution USING btree (unconfirmedsince) WHERE (unconfirmedsince IS NOT NULL);


CREATE INDEX ix_follow_on_batch ON sprockit.followon USING btree (batchid);


CREATE INDEX ix_follow_on_status ON sprockit.followon USING btree (status);


CREATE INDEX ix_handler_batch ON sprockit.handler USING btree (batchid);


CREATE INDEX ix_index_maintenance_execution ON sprockit.indexmaintenancetask USING btree (executionid);


CREATE INDEX ix_pending_log_execution ON sprockit.pendinglogentry USING btree (executionid);


CREATE INDEX ix_resource_process ON sprockit.resource USING btree (processid);


CREATE INDEX ix_sql_activity_execution ON sprockit.sqlactivity USING btree (executionid, sampledatetime);


CREATE INDEX ix_sql_activity_time ON sprockit.sqlactivity USING btree (sampledatetime);


CREATE INDEX ix_ssis_counters_execution ON sprockit.ssisperformancecounters USING btree (executionid);


CREATE INDEX ix_ssis_counters_time ON sprockit.ssisperformancecounters USING btree (sampledatetime);


CREATE UNIQUE INDEX ux_alert_key ON sprockit.alert USING btree (alertkey);


CREATE UNIQUE INDEX ux_batch_running ON sprockit.batch USING btree (processgroup) WHERE (enddatetime IS NULL);


CREATE UNIQUE INDEX ux_execution_open ON sprockit.execution USING btree (processid, targetnumber) WHERE (enddatetime IS NULL);


CREATE UNIQUE INDEX ux_process_key ON sprockit.process USING btree (processkey);


ALTER TABLE ONLY sprockit.alertdelivery
    ADD CONSTRAINT alertdelivery_alertid_fkey FOREIGN KEY (alertid) REFERENCES sprockit.alert(alertid);


ALTER TABLE ONLY sprockit.batchprocess
    ADD CONSTRAINT batchprocess_batchid_fkey FOREIGN KEY (batchid) REFERENCES sprockit.batch(batchid);


ALTER TABLE ONLY sprockit.batchprocess
    ADD CONSTRAINT batchprocess_processid_fkey FOREIGN KEY (processid) REFERENCES sprockit.process(processid);


ALTER TABLE ONLY sprockit.batchtarget
    ADD CONSTRAINT batchtarget_batchid_fkey FOREIGN KEY (batchid) REFERENCES sprockit.batch(batchid);


ALTER TABLE ONLY sprockit.batchtarget
    ADD CONSTRAINT batchtarget_processid_fkey FOREIGN KEY (processid) REFERENCES sprockit.process(processid);


ALTER TABLE ONLY sprockit.deadline
    ADD CONSTRAINT deadline_batchid_fkey FOREIGN KEY (batchid) REFERENCES sprockit.batch(batchid);


ALTER TABLE ONLY sprockit.deadline
    ADD CONSTRAINT deadline_processid_fkey FOREIGN KEY (processid) REFERENCES sprockit.process(processid);


ALTER TABLE ONLY sprockit.dependency
    ADD CONSTRAINT dependency_processid_fkey FOREIGN KEY (processid) REFERENCES sprockit.process(processid);


ALTER TABLE ONLY sprockit.error
    ADD CONSTRAINT error_executionid_fkey FOREIGN KEY (executionid) REFERENCES sprockit.execution(executionid);


ALTER TABLE ONLY sprockit.event
    ADD CONSTRAINT event_batchid_fkey FOREIGN KEY (batchid) REFERENCES sprockit.batch(batchid);


ALTER TABLE ONLY sprockit.event
    ADD CONSTRAINT event_executionid_fkey FOREIGN KEY (executionid) REFERENCES sprockit.execution(executionid);


ALTER TABLE ONLY sprockit.execution
    ADD CONSTRAINT execution_batchid_fkey FOREIGN KEY (batchid) REFERENCES sprockit.batch(batchid);


ALTER TABLE ONLY sprockit.execution
    ADD CONSTRAINT execution_handlerid_fkey FOREIGN KEY (handlerid) REFERENCES sprockit.handler(handlerid);


ALTER TABLE ONLY sprockit.execution
    ADD CONSTRAINT execution_processid_fkey FOREIGN KEY (processid) REFERENCES sprockit.process(processid);


ALTER TABLE ONLY sprockit.followon
    ADD CONSTRAINT followon_batchid_fkey FOREIGN KEY (batchid) REFERENCES sprockit.batch(batchid);


ALTER TABLE ONLY sprockit.handler
    ADD CONSTRAINT handler_batchid_fkey FOREIGN KEY (batchid) REFERENCES sprockit.batch(batchid);


ALTER TABLE ONLY sprockit.indexmaintenancetask
    ADD CONSTRAINT indexmaintenancetask_executionid_fkey FOREIGN KEY (executionid) REFERENCES sprockit.execution(executionid);


ALTER TABLE ONLY sprockit.processdefinition
    ADD CONSTRAINT processdefinition_processid_fkey FOREIGN KEY (processid) REFERENCES sprockit.process(processid);


ALTER TABLE ONLY sprockit.resource
    ADD CONSTRAINT resource_processid_fkey FOREIGN KEY (processid) REFERENCES sprockit.process(processid);


ALTER TABLE ONLY sprockit.sqlactivity
    ADD CONSTRAINT sqlactivity_executionid_fkey FOREIGN KEY (executionid) REFERENCES sprockit.execution(executionid);


ALTER TABLE ONLY sprockit.ssisperformancecounters
    ADD CONSTRAINT ssisperformancecounters_executionid_fkey FOREIGN KEY (executionid) REFERENCES sprockit.execution(executionid);


ALTER TABLE ONLY sprockit.targetwatermark
    ADD CONSTRAINT targetwatermark_processid_fkey FOREIGN KEY (processid) REFERENCES sprockit.process(processid);
