package kept

import (
	"bufio"
	"bytes"
	"compress/zlib"
	"context"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"io"
	"slices"

	"github.com/oncemill/oncemill/internal/tables"
)

// Selection is the messages that a person has chosen to change.
type Selection struct {
	Refs []tables.Ref
	// StandIns holds those of Refs that are dead letters with no usable id. Show the
	// person [StandInRisk] before replaying them: [Messages.DoAll] takes that as agreed.
	StandIns map[tables.Ref]bool
	// Versions holds each message's [tables.Head.Version] from when it was counted.
	// [Messages.DoAll] leaves a message alone if it has another by then.
	Versions map[tables.Ref]int64
}

// NewSelection returns an empty selection.
func NewSelection() Selection {
	return Selection{[]tables.Ref{}, map[tables.Ref]bool{}, map[tables.Ref]int64{}}
}

// Add puts a message into the selection, in whatever version it has when it is changed.
func (s *Selection) Add(ref tables.Ref, bizID string) {
	s.Refs = append(s.Refs, ref)
	if ref.Source == tables.FromConsumer && tables.IsStandIn(bizID) {
		s.StandIns[ref] = true
	}
}

// Select names all that match now. A bulk change works from this list, so it
// never touches a message that was parked, or parked again, after the person agreed.
func (m Messages) Select(ctx context.Context, f tables.Filter) (Selection, error) {
	found, err := m.Find(ctx, Search{Filter: f})
	return found.Selection(), err
}

// MaxEncoded is the most messages that [DecodeSelection] accepts.
const MaxEncoded = 1_000_000

var (
	encodedSources  = []tables.Source{tables.FromConsumer, tables.FromOutbox, tables.FromWaiting}
	errBadSelection = errors.New("the list of confirmed messages is damaged")
)

// Encode writes a selection from [Found.Selection] for a form, so that the process that
// gets the confirmation need not be the one that counted. Each message is three numbers:
// its source with its stand-in flag, and the differences from the last id and version.
func (s Selection) Encode() string {
	var plain []byte
	var id, version int64
	for _, ref := range s.Refs {
		flags := int64(slices.Index(encodedSources, ref.Source)) * 2
		if s.StandIns[ref] {
			flags++
		}
		plain = binary.AppendVarint(binary.AppendVarint(binary.AppendVarint(plain, flags), ref.ID-id), s.Versions[ref]-version)
		id, version = ref.ID, s.Versions[ref]
	}
	var packed bytes.Buffer
	w := zlib.NewWriter(&packed)
	_, _ = w.Write(plain) // a buffer never fails
	_ = w.Close()
	return base64.RawURLEncoding.EncodeToString(packed.Bytes())
}

// DecodeSelection undoes [Selection.Encode].
func DecodeSelection(text string) (Selection, error) {
	packed, err := base64.RawURLEncoding.DecodeString(text)
	if err != nil {
		return Selection{}, errBadSelection
	}
	unpacked, err := zlib.NewReader(bytes.NewReader(packed))
	if err != nil {
		return Selection{}, errBadSelection
	}
	s, plain := NewSelection(), bufio.NewReader(unpacked)
	var id, version int64
	for {
		var numbers [3]int64
		for i := range numbers {
			if numbers[i], err = binary.ReadVarint(plain); i == 0 && errors.Is(err, io.EOF) {
				return s, nil
			} else if err != nil {
				return Selection{}, errBadSelection
			}
		}
		flags := numbers[0]
		id, version = id+numbers[1], version+numbers[2]
		if flags < 0 || flags/2 >= int64(len(encodedSources)) || id <= 0 || len(s.Refs) == MaxEncoded {
			return Selection{}, errBadSelection
		}
		ref := tables.Ref{Source: encodedSources[flags/2], ID: id}
		if s.Refs, s.Versions[ref] = append(s.Refs, ref), version; flags%2 == 1 {
			s.StandIns[ref] = true
		}
	}
}
