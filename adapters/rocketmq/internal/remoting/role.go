package remoting

import (
	"context"
	"fmt"
)

// How a broker gets its role. A connection finds that out once.
const (
	roleUnknown int32 = iota
	roleFixed
	roleElected
)

// stillMaster must follow each request that has stored a message.
//
// A broker reads its role twice for a message: first a slave refuses it, and then only a master
// waits for its replicas. One that steps down in between confirms a message that it alone has,
// and then deletes it to follow the new master. Its answer shows nothing of that, but its role does.
func (c *Client) stillMaster(ctx context.Context, addr string) error {
	if elected, err := c.isElected(ctx, addr); err != nil || !elected {
		return err
	}
	var status struct {
		Master bool `json:"master"`
	}
	if err := c.callFor(ctx, addr, Command{Code: reqReplication}, &status); err != nil {
		return fmt.Errorf("ask whether the broker is still the master: %w", err)
	}
	if !status.Master {
		return fmt.Errorf("the broker at %s may lose the message: it is no longer the master", addr)
	}
	return nil
}

// isElected reports whether a broker is under a controller. Any other has no epochs, and
// keeps its role until it is restarted.
func (c *Client) isElected(ctx context.Context, addr string) (bool, error) {
	cn, err := c.connect(ctx, addr)
	if err != nil {
		return false, fmt.Errorf("%s: %w", addr, err)
	}
	if cn.role.Load() == roleUnknown {
		switch _, err := c.epoch(ctx, addr); {
		case err == nil:
			cn.role.Store(roleElected)
		case HasCode(err, codeSystemError), HasCode(err, codeNotSupported), HasCode(err, CodeNoPermission):
			cn.role.Store(roleFixed)
		default:
			return false, fmt.Errorf("ask whether the broker has a controller: %w", err)
		}
	}
	return cn.role.Load() == roleElected, nil
}
