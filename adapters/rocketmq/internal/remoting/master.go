package remoting

import (
	"cmp"
	"context"
	"slices"
)

// claims has, for each broker's name, the master that each name server gives for it.
type claims map[string][]string

func (cl claims) add(b brokerData) {
	if b.master() != "" {
		cl[b.BrokerName] = append(cl[b.BrokerName], b.master())
	}
}

// chooseMaster decides between name servers that disagree. One that was cut off with the old master
// goes on naming it, and that master serves pulls and heartbeats as if nothing had happened.
//
// Each election raises the epoch, so that decides if all the rivals tell theirs. Only brokers under
// a controller have one. Otherwise the most name servers win, and then the rival that did tell.
func (c *Client) chooseMaster(ctx context.Context, claimed []string) string {
	rivals := slices.Compact(slices.Sorted(slices.Values(claimed)))
	if len(rivals) == 1 {
		return rivals[0]
	}
	type term struct {
		addr  string
		epoch int
	}
	ctx, cancel := context.WithTimeout(ctx, 2*laggardWait)
	defer cancel()
	terms, _ := AskAll(ctx, rivals, func(ctx context.Context, addr string) (term, error) {
		epoch, err := c.epoch(ctx, addr)
		return term{addr, epoch}, err
	})
	epochs, votes := map[string]int{}, map[string]int{}
	for _, t := range terms {
		epochs[t.addr] = t.epoch
	}
	if len(terms) < len(rivals) {
		for _, addr := range claimed {
			votes[addr]++
		}
	}
	return slices.MaxFunc(claimed, func(a, b string) int { return cmp.Or(votes[a]-votes[b], cmp.Compare(epochs[a], epochs[b])) })
}

// epoch returns the number of the last election that a broker knows of.
func (c *Client) epoch(ctx context.Context, addr string) (latest int, err error) {
	res, err := c.Call(ctx, addr, Command{Code: reqEpochs})
	if err != nil {
		return 0, err
	}
	var data struct {
		EpochList []struct {
			Epoch int `json:"epoch"`
		} `json:"epochList"`
	}
	err = unmarshal(res.Body, &data)
	for _, entry := range data.EpochList {
		latest = max(latest, entry.Epoch)
	}
	return latest, err
}
