package kafka

import (
	"context"
	"errors"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
)

func (c *conn) Publish(ctx context.Context, topic string, msgs []*message.Message) error {
	recs, err := encodeAll(topic, msgs, c.cfg.maxMessageBytes)
	if err != nil {
		return err
	}
	if err := c.ensureTopic(ctx, topic, c.cfg.AutoCreate); err != nil {
		return err
	}
	for _, wave := range waves(recs) {
		if err := c.sendWave(ctx, wave); err != nil {
			if errors.Is(err, sarama.ErrUnknownTopicOrPartition) {
				c.ready.Delete(topic)
			}
			return classify(err)
		}
	}
	return nil
}

// waves splits recs so that wave n holds the nth record of each key. sarama
// carries on after a record has failed, so the next of its key would overtake
// it if both were under way at once.
func waves(recs []*sarama.ProducerMessage) [][]*sarama.ProducerMessage {
	var all [][]*sarama.ProducerMessage
	seen := make(map[sarama.Encoder]int, len(recs))
	for _, rec := range recs {
		n := seen[rec.Key]
		if rec.Key != nil {
			seen[rec.Key]++
		}
		if n == len(all) {
			all = append(all, nil)
		}
		all[n] = append(all[n], rec)
	}
	return all
}

func (c *conn) sendWave(ctx context.Context, wave []*sarama.ProducerMessage) error {
	refused, err := c.batching.send(ctx, wave)
	if len(refused) == 0 {
		return err
	}
	// The broker refuses whole batches, and a batch mixes the records of all
	// callers. Only a record that is refused alone may be called bad for good.
	again := make([]*sarama.ProducerMessage, len(refused))
	for i, r := range refused {
		again[i] = r.rec
	}
	if refused, err = c.solo.send(ctx, again); len(refused) > 0 {
		return refused[0].err
	}
	return err
}
