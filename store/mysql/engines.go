package mysql

import (
	"context"
	"fmt"
	"strings"

	"github.com/oncemill/oncemill/internal/database/dbconn"
)

func (impl) CheckEngine(ctx context.Context, q dbconn.Querier, table string) error {
	schema, name, qualified := strings.Cut(table, ".")
	if !qualified {
		schema, name = "", table
	}
	var engine string
	err := q.Query(ctx, func(scan dbconn.Scan) error { return scan(&engine) }, `
		SELECT engine FROM information_schema.tables JOIN information_schema.engines USING (engine)
		WHERE table_schema = COALESCE(NULLIF(?, ''), DATABASE()) AND table_name = ? AND transactions <> 'YES'`, schema, name)
	if err != nil || engine == "" {
		return err
	}
	return fmt.Errorf("its engine, %s, has no transactions, so a change would outlast a rollback and its other effects would be lost: "+
		"run ALTER TABLE %s ENGINE=InnoDB", engine, table)
}
