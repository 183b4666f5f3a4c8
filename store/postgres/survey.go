package postgres

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/database/dialect"
)

func (impl) Survey(ctx context.Context, q dbconn.Querier, wanted []dialect.Wanted) (map[string]dialect.Found, error) {
	s := survey{q: q, wanted: wanted, found: map[string]dialect.Found{}}
	for _, step := range []func(context.Context) error{s.locate, s.interference, s.columns, s.indexes, s.sequences} {
		if err := step(ctx); err != nil {
			return nil, err
		}
	}
	return s.found, nil
}

type survey struct {
	q      dbconn.Querier
	wanted []dialect.Wanted
	found  map[string]dialect.Found
}

// query runs a query that may read from "ours", which lists the wanted tables.
func (s survey) query(ctx context.Context, each func(dbconn.Scan) error, query string) error {
	names := make([]string, len(s.wanted))
	for i, w := range s.wanted {
		names[i] = w.Name
	}
	query, args := impl{}.Bind(`
		WITH ours AS MATERIALIZED (
			SELECT oid AS rel, relname::text AS name, relnamespace AS namespace FROM pg_class
			WHERE relname = ANY (string_to_array(?, ',')::name[]) AND relkind IN ('r', 'p') AND pg_table_is_visible(oid))`+query,
		[]any{strings.Join(names, ",")})
	return s.q.Query(ctx, each, query, args...)
}

func (s survey) add(name string, to dialect.Right, fault string) {
	table := s.found[name]
	table.Obstacles = append(table.Obstacles, dialect.Obstacle{To: to, Fault: fault})
	s.found[name] = table
}

func (s survey) locate(ctx context.Context) error {
	return s.query(ctx, func(scan dbconn.Scan) error {
		var name, schema, right string
		var granted bool
		err := scan(&name, &schema, &right, &granted)
		table := s.found[name]
		if table.Schema = schema; !granted {
			table.Denied = append(table.Denied, dialect.Right(right))
		}
		s.found[name] = table
		return err
	}, `
		SELECT name, namespace::regnamespace::text, verb,
		       CASE verb WHEN 'DELETE' THEN has_table_privilege(rel, verb) ELSE has_any_column_privilege(rel, verb) END
		FROM ours, unnest(ARRAY['SELECT', 'INSERT', 'UPDATE', 'DELETE']) AS verb`)
}

// interference finds what changes a statement's effect. Triggers, logging and
// replica identity belong to each partition, so it looks at those too.
func (s survey) interference(ctx context.Context) error {
	return s.query(ctx, func(scan dbconn.Scan) error {
		var name, to, fault string
		err := scan(&name, &to, &fault)
		s.add(name, dialect.Right(to), fault)
		return err
	}, `,
		verbs (verb, policy_code, rule_code, trigger_bit) AS (
			VALUES ('SELECT', 'r', '1', 0), ('INSERT', 'a', '3', 4), ('UPDATE', 'w', '2', 16), ('DELETE', 'd', '4', 8)),
		parts AS MATERIALIZED (
			SELECT name, rel, rel AS part FROM ours
			UNION SELECT name, rel, relid FROM ours, pg_partition_tree(rel))

		-- A policy that refuses an INSERT gives an error. The other kinds hide rows in silence.
		SELECT name, verb, 'row-level security can hide its rows from this user: run ALTER TABLE ' || name ||
		       ' DISABLE ROW LEVEL SECURITY, or give the user BYPASSRLS or a policy of USING (true)'
		FROM ours, verbs
		WHERE verb <> 'INSERT' AND row_security_active(rel) AND NOT (
			SELECT COALESCE(bool_or(polpermissive AND open) AND bool_and(polpermissive OR open), false)
			FROM pg_policy, LATERAL (SELECT pg_get_expr(polqual, polrelid) IS NOT DISTINCT FROM 'true' AS open) o
			WHERE polrelid = rel AND polcmd::text IN ('*', policy_code)
			  AND EXISTS (SELECT FROM unnest(polroles) AS role WHERE CASE role WHEN 0 THEN true ELSE pg_has_role(role, 'USAGE') END))

		UNION ALL
		SELECT name, verb, 'rule ' || rulename || ' rewrites each ' || verb || ': drop it, or use an AFTER trigger'
		FROM ours JOIN pg_rewrite ON ev_class = rel JOIN verbs ON ev_type::text = rule_code
		WHERE ev_enabled IN ('O', 'A')

		-- Many teams put a BEFORE UPDATE trigger on every table, and one that skipped rows would lose none.
		UNION ALL
		SELECT name, CASE verb WHEN 'UPDATE' THEN '' ELSE verb END,
		       'trigger ' || tgname || ' runs before each ' || verb || ', and can skip or change the row: drop it, or make it an AFTER trigger'
		FROM parts JOIN pg_trigger ON tgrelid = part JOIN verbs ON tgtype & trigger_bit <> 0
		WHERE tgtype & 3 = 3 AND tgenabled IN ('O', 'A')

		UNION ALL
		SELECT name, 'INSERT', 'its partition ' || relname || ' is unlogged, so a crash empties it: run ALTER TABLE ' || part::regclass || ' SET LOGGED'
		FROM parts JOIN pg_class ON oid = part
		WHERE part <> rel AND relpersistence <> 'p'

		UNION ALL
		SELECT name, verb, 'it is published with no replica identity, so its rows cannot be changed or deleted: ' ||
		       'run ALTER TABLE ' || part::regclass || ' REPLICA IDENTITY ' || CASE WHEN keyed THEN 'DEFAULT' ELSE 'FULL' END
		FROM parts JOIN pg_class ON oid = part, verbs,
		     LATERAL (SELECT COALESCE(bool_or(indisprimary), false) AS keyed, COALESCE(bool_or(indisreplident), false) AS chosen
		              FROM pg_index WHERE indrelid = part) i
		WHERE CASE WHEN relkind <> 'r' OR relreplident = 'f' OR (relreplident = 'd' AND keyed) OR (relreplident = 'i' AND chosen) THEN false
		      ELSE EXISTS (SELECT FROM pg_publication p, pg_get_publication_tables(p.pubname::text) t
		                   WHERE t.relid IN (part, rel) AND ((verb = 'UPDATE' AND pubupdate) OR (verb = 'DELETE' AND pubdelete))) END
		ORDER BY 1, 3`)
}

func (s survey) columns(ctx context.Context) error {
	wanted := dialect.ByName(s.wanted)
	return s.query(ctx, func(scan dbconn.Scan) error {
		var name, column string
		var defaulted, nullable, zoneless bool
		err := scan(&name, &column, &defaulted, &nullable, &zoneless)
		if fault := wanted[name].DefaultFault(column, defaulted, nullable); fault != "" {
			s.add(name, dialect.Insert, fault)
		}
		if zoneless && slices.Contains(wanted[name].Columns, column) {
			s.add(name, dialect.Insert, fmt.Sprintf("column %s has no time zone, so its times shift with each session's: "+
				"run ALTER TABLE %s ALTER %[1]s TYPE timestamptz", column, name))
		}
		return err
	}, `
		SELECT name, attname::text, atthasdef OR attidentity <> '', NOT attnotnull, atttypid = 'timestamp'::regtype
		FROM ours JOIN pg_attribute ON attrelid = rel
		WHERE attnum > 0 AND NOT attisdropped ORDER BY attnum`)
}

// indexes goes by their columns, since a copied table's indexes get other names.
func (s survey) indexes(ctx context.Context) error {
	has := map[[2]string]bool{}
	err := s.query(ctx, func(scan dbconn.Scan) error {
		var name, columns string
		err := scan(&name, &columns)
		has[[2]string{name, columns}] = true
		return err
	}, `
		SELECT name, string_agg(attname, ', ' ORDER BY place)
		FROM ours JOIN pg_index ON indrelid = rel AND indisvalid
		CROSS JOIN LATERAL unnest(indkey::int2[]) WITH ORDINALITY AS part (number, place)
		JOIN pg_attribute ON attrelid = rel AND attnum = number
		GROUP BY name, indexrelid`)
	for _, w := range s.wanted {
		for _, index := range w.Indexes {
			if _, exists := s.found[w.Name]; exists && !has[[2]string{w.Name, index.Columns}] {
				s.add(w.Name, "", fmt.Sprintf("it has no index on (%s), so it is read whole again and again: "+
					"run CREATE INDEX CONCURRENTLY ON %s (%[1]s)", index.Columns, w.Name))
			}
		}
	}
	return err
}
