package postgres

import (
	"context"
	"fmt"
	"slices"

	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/database/dialect"
)

// sequence is the source of a table's ids.
type sequence struct {
	table, name string
	// readable is set if this user may read both the sequence and the table.
	readable, cached, descends, unlogged bool
}

func (s survey) sequences(ctx context.Context) error {
	var all []sequence
	err := s.query(ctx, func(scan dbconn.Scan) error {
		var seq sequence
		err := scan(&seq.table, &seq.name, &seq.readable, &seq.cached, &seq.descends, &seq.unlogged)
		all = append(all, seq)
		return err
	}, `,
		-- An identity column owns its sequence. A copy of the table often has a default that calls one.
		sources AS MATERIALIZED (
			SELECT name, rel, COALESCE(
				(SELECT refobjid FROM pg_attrdef a JOIN pg_depend ON classid = 'pg_attrdef'::regclass AND objid = a.oid
				 JOIN pg_sequence ON seqrelid = refobjid WHERE adrelid = rel AND adnum = attnum LIMIT 1),
				pg_get_serial_sequence(rel::regclass::text, attname)::regclass) AS source
			FROM ours JOIN pg_attribute ON attrelid = rel AND attname = 'id')
		SELECT name, source::regclass::text, has_sequence_privilege(source, 'SELECT') AND has_column_privilege(rel, 'id', 'SELECT'),
		       seqcache > 1, seqincrement < 0 OR seqcycle, relpersistence <> 'p'
		FROM sources JOIN pg_sequence ON seqrelid = source JOIN pg_class ON oid = source`)
	if err != nil {
		return err
	}
	wanted := dialect.ByName(s.wanted)
	for _, seq := range all {
		if !slices.Contains(wanted[seq.table].Columns, "id") {
			continue
		}
		if wanted[seq.table].Ordered {
			s.checkOrder(seq)
		}
		if err := s.checkPosition(ctx, seq, wanted[seq.table].Ordered); err != nil {
			return err
		}
	}
	return nil
}

func (s survey) checkOrder(seq sequence) {
	const overtakes = ", so a message can overtake an earlier one of its key: run ALTER SEQUENCE "
	if seq.cached {
		s.add(seq.table, dialect.Insert, "each session takes its own CACHE of ids"+overtakes+seq.name+" CACHE 1")
	}
	if seq.descends {
		s.add(seq.table, dialect.Insert, "its ids count down or CYCLE"+overtakes+seq.name+" INCREMENT 1 NO CYCLE")
	}
	if seq.unlogged {
		s.add(seq.table, dialect.Insert, "its ids start again after a crash"+overtakes+seq.name+" SET LOGGED")
	}
}

// checkPosition finds a sequence that was left behind. Logical replication
// copies a table's rows, and not the position of its sequence.
func (s survey) checkPosition(ctx context.Context, seq sequence, ordered bool) error {
	if !seq.readable {
		if ordered {
			s.add(seq.table, "", "this user cannot see whether its sequence is behind its rows, as after a move to a new server: "+
				"run GRANT SELECT ON "+seq.table+", "+seq.name+" TO the user")
		}
		return nil
	}
	// The rows are as of the statement's start and the sequence is read later,
	// so rows that are added meanwhile cannot make it look behind.
	var behind bool
	err := dbconn.QueryRow(ctx, s.q, "SELECT COALESCE(last_value + is_called::int <= (SELECT max(id) FROM "+seq.table+"), false) FROM "+seq.name, nil, &behind)
	if behind {
		s.add(seq.table, dialect.Insert, fmt.Sprintf("its sequence is behind its rows, as after logical replication, so new rows would come before old ones or clash with them: "+
			"run SELECT setval('%s', max(id)) FROM %s", seq.name, seq.table))
	}
	return err
}
