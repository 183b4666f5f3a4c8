package wire

import (
	"encoding/hex"
	"errors"
	"net/url"
	"strconv"

	"github.com/oncemill/oncemill"
)

// MetadataReplay is the header of a replayed dead letter.
const MetadataReplay = "_oncemill_replay"

// Replay addresses a replayed dead letter to the consumer that parked it. It
// carries the key because an extractor, such as one that reads the offset, may
// not find the same key twice.
type Replay struct {
	// Store is the id of the store that holds the letter.
	Store int64
	Key   oncemill.Key
	Topic string
	// Letter is the dead letter's letter_key.
	Letter []byte
}

// Encode returns the header's value, which is a URL query.
func (r Replay) Encode() string {
	return url.Values{
		"consumer": {r.Key.Consumer}, "bizType": {r.Key.BizType}, "bizId": {r.Key.BizID},
		"executeTime": {strconv.FormatInt(r.Key.ExecuteTime, 10)},
		"store":       {strconv.FormatInt(r.Store, 10)}, "topic": {r.Topic}, "letter": {hex.EncodeToString(r.Letter)},
	}.Encode()
}

// DecodeReplay reports false for anything but a whole header with a valid key.
func DecodeReplay(header string) (Replay, bool) {
	if header == "" {
		return Replay{}, false
	}
	v, queryErr := url.ParseQuery(header)
	executeTime, timeErr := strconv.ParseInt(v.Get("executeTime"), 10, 64)
	store, storeErr := strconv.ParseInt(v.Get("store"), 10, 64)
	letter, letterErr := hex.DecodeString(v.Get("letter"))
	r := Replay{
		Key:   oncemill.Key{Consumer: v.Get("consumer"), BizType: v.Get("bizType"), BizID: v.Get("bizId"), ExecuteTime: executeTime},
		Store: store, Topic: v.Get("topic"), Letter: letter,
	}
	return r, errors.Join(queryErr, timeErr, storeErr, letterErr) == nil && len(letter) > 0 && r.Key.Validate() == nil
}
