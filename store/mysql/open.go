package mysql

import (
	"database/sql"

	"github.com/go-sql-driver/mysql"

	"github.com/oncemill/oncemill/internal/database/dsn/mysqldsn"
)

func (impl) Open(url string) (*sql.DB, error) {
	cfg, err := mysqldsn.Parse(url)
	if err != nil {
		return nil, err
	}
	connector, err := mysql.NewConnector(cfg)
	if err != nil {
		return nil, err
	}
	return sql.OpenDB(mysqldsn.Bounded(connector, cfg.Timeout)), nil
}
