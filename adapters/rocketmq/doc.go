// Package rocketmq connects package adapters to Apache RocketMQ 5.x.
//
//	rocketmq://[accessKey:secretKey@]nameserver[:9876][,nameserver...][?option=value]
//
// The options are:
//
//	consume      ordered (the default) retries a nacked message in place, ahead of
//	             the rest of its key; concurrent hands it to the broker's retry queue
//	max_retries  in concurrent mode, retries before the dead-letter queue (16)
//	namespace    a prefix for every topic and group
//	queues       queues per broker in a topic that the adapter creates (4)
//	cluster      the cluster in which to create topics (all of them)
//
// [TxProducer] sends transactional messages, the broker's alternative to the outbox.
//
// Messages are sent, encoded and decoded by rocketmq-client-go. Its consumers are
// not used, because none can keep the contract of package adapters: the orderly
// one holds a single message per queue and leaves a killed process's queues
// locked for a minute, and the others keep no order or settle only whole batches.
// All leave goroutines behind, and take up to 30 seconds to notice a restarted
// broker. The adapter makes a consumer's requests itself.
//
// With TLS, the client does not verify the certificates on the connections that
// it publishes over. Every other connection is verified.
package rocketmq
