package importer

import (
	"context"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/ops/display"
)

// Import is a copy that has been surveyed, and not yet made.
type Import struct {
	// Rows counts the rows that the mapping selects, and Invalid those of them
	// that give no usable key.
	Rows    int64 `json:"rows"`
	Invalid int64 `json:"invalid"`
	// Samples are the first keys, to compare with real messages.
	Samples []Sample `json:"samples"`
	// Faults explains the first invalid rows.
	Faults   []display.Text `json:"faults"`
	Warnings []display.Text `json:"warnings"`

	reader *reader
}

// Sample is one key.
type Sample struct {
	BizType     display.Text `json:"bizType"`
	BizID       display.Text `json:"bizId"`
	ExecuteTime int64        `json:"executeTime"`
}

const (
	maxExamples = 3
	chunkSize   = 1000
	// year1973 is in Unix milliseconds, and above any time of today in seconds.
	year1973 = 94_694_400_000
)

// Survey reads the whole table and writes nothing.
func (t *Table) Survey(ctx context.Context, m Mapping) (*Import, error) {
	r, err := t.reader(m)
	if err != nil {
		return nil, err
	}
	// An import must not pass for whole when it saw only some of the keys.
	if err := t.table.CheckVisible(ctx); err != nil {
		return nil, err
	}
	im := &Import{reader: r, Samples: []Sample{}, Faults: []display.Text{}, Warnings: []display.Text{}}
	var full, untyped, ancient int64
	width := t.width()
	err = r.each(ctx, func(key oncemill.Key, fault error) error {
		im.Rows++
		if fault != nil {
			if im.Invalid++; len(im.Faults) < maxExamples {
				im.Faults = append(im.Faults, display.Text(fmt.Sprintf("id %.40q: %v", key.BizID, fault)))
			}
			return nil
		}
		if len(im.Samples) < maxExamples {
			im.Samples = append(im.Samples, Sample{display.Text(key.BizType), display.Text(key.BizID), key.ExecuteTime})
		}
		if len(key.BizID) == width || utf8.RuneCountInString(key.BizID) == width {
			full++
		}
		if key.BizType == "" {
			untyped++
		}
		if key.ExecuteTime > 0 && key.ExecuteTime < year1973 {
			ancient++
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	if untyped > 0 {
		im.Warnings = append(im.Warnings, display.Text(display.Count(untyped, "key")+" with no bizType, which no routed message matches: "+
			"it has its topic as a type, and would be applied again. Fill the column, or use --biz-type"))
	}
	if ancient > 0 {
		im.Warnings = append(im.Warnings, display.Text(display.Count(ancient, "key")+" with an executeTime before 1973: "+
			"if the column holds seconds, fill another with the milliseconds that the messages carry"))
	}
	if full > 0 && t.is("mysql") {
		im.Warnings = append(im.Warnings, display.Text(fmt.Sprintf("%s as long as %s allows: if one was cut, "+
			"a repeat that carries the whole id will be applied again", display.Count(full, "id"), t.id)))
	}
	if t.is("mysql") && strings.HasPrefix(t.typeOf(t.id), "binary(") {
		im.Warnings = append(im.Warnings, display.Text(fmt.Sprintf("%s is %s, which holds packed ids or pads them with NUL: "+
			"unless messages carry the very bytes of the examples, fill a VARBINARY column with their ids, and name that", t.id, t.typeOf(t.id))))
	}
	folded, err := t.folds(ctx)
	if len(folded) > 0 {
		im.Warnings = append(im.Warnings, display.Text(fmt.Sprintf("%s ignores %s, so it holds only the first spelling of each id: "+
			"oncemill compares bytes, and will apply a message that spells the id another way", t.id, strings.Join(folded, ", "))))
	}
	return im, err
}

// Copy writes the valid keys to e, and returns how many were new. It may be
// repeated. The records are dated now, so each gets a whole retention period.
func (im *Import) Copy(ctx context.Context, e *engine.Engine, progress func(rows int)) (int64, error) {
	now, err := e.Now(ctx)
	if err != nil {
		return 0, err
	}
	records := e.Tables().Records
	before, err := records.CountImported(ctx, im.reader.Consumer)
	if err != nil {
		return 0, err
	}
	var chunk []oncemill.Key
	inChunk := map[oncemill.Key]bool{}
	flush := func() error {
		err := records.Import(ctx, chunk, now)
		chunk = chunk[:0]
		clear(inChunk)
		return err
	}
	err = im.reader.each(ctx, func(key oncemill.Key, fault error) error {
		progress(1)
		if fault == nil && !inChunk[key] {
			inChunk[key] = true
			chunk = append(chunk, key)
		}
		if len(chunk) < chunkSize {
			return nil
		}
		return flush()
	})
	if err == nil {
		err = flush()
	}
	if err != nil {
		return 0, err
	}
	after, err := records.CountImported(ctx, im.reader.Consumer)
	return after - before, err
}
