package httpidem

import (
	"bytes"
	"context"
	"encoding/gob"
	"errors"
	"fmt"

	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/tables"
)

var errRowGone = errors.New("the key's row has gone, so the transaction ended while the handler ran")

// save stores the response under the entry key that tx has reserved. Headers are
// kept as a gob, because JSON would change bytes that are not UTF-8.
func (g *Guard) save(ctx context.Context, tx *engine.Tx, key []byte, res response) error {
	var header bytes.Buffer
	if err := gob.NewEncoder(&header).Encode(res.header); err != nil {
		return err
	}
	row := tables.Response{Token: tx.Token(), Status: int64(res.status), Header: header.Bytes(), Body: res.body}
	err := g.responses.Save(ctx, tx, key, row, g.cfg.Retention)
	if errors.Is(err, tables.ErrNotFound) {
		return errRowGone
	}
	return err
}

// replay answers a request whose entry key has a row.
func replay(row *tables.Response, req *request) (*response, error) {
	switch {
	case !bytes.Equal(row.Fingerprint, req.fingerprint):
		return nil, errReused
	case row.Status == 0: // only a handler's own COMMIT or DDL shows a reserved row to others
		return nil, errStranded
	}
	res := &response{status: int(row.Status), body: row.Body, replayed: true}
	if err := gob.NewDecoder(bytes.NewReader(row.Header)).Decode(&res.header); err != nil {
		return nil, fmt.Errorf("read the stored headers: %w", err)
	}
	return res, nil
}
