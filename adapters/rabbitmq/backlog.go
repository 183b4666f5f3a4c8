package rabbitmq

import (
	"context"
	"errors"

	"github.com/oncemill/oncemill/internal/broker/driver"
)

func (c *conn) Backlog(context.Context, string) ([]driver.Backlog, error) {
	return nil, errors.ErrUnsupported
}
