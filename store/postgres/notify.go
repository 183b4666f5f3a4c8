package postgres

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"

	"github.com/oncemill/oncemill/internal/database/dbconn"
)

func (impl) Notify(ctx context.Context, pool dbconn.Pool, channel string) error {
	_, err := pool.Exec(ctx, "NOTIFY "+pgx.Identifier{channel}.Sanitize())
	return err
}

func (impl) Listen(ctx context.Context, pool dbconn.Pool, channel string, signal func()) error {
	cfg, err := connConfig(ctx, pool)
	if err != nil {
		return err
	}
	conn, err := pgx.ConnectConfig(ctx, cfg)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close(ctx) }()
	_, err = conn.Exec(ctx, "LISTEN "+pgx.Identifier{channel}.Sanitize())
	for err == nil {
		signal()
		_, err = conn.WaitForNotification(ctx)
	}
	return err
}

// connConfig copies the settings of one of the pool's connections.
func connConfig(ctx context.Context, pool dbconn.Pool) (cfg *pgx.ConnConfig, err error) {
	conn, err := pool.Acquire(ctx)
	if err != nil {
		return nil, err
	}
	defer conn.Release()
	err = conn.Raw(func(driverConn any) error {
		c, ok := driverConn.(interface{ Conn() *pgx.Conn })
		if !ok {
			return errors.ErrUnsupported
		}
		cfg = c.Conn().Config()
		cfg.OnNotification = nil // it feeds the connection that was copied
		return nil
	})
	return cfg, err
}
