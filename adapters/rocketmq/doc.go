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
// rocketmq-client-go's producer encodes the messages and runs any interceptors.
// Its connections are not used, because they verify no certificate. Nor are its
// consumers, because none can keep the contract of package adapters: the orderly
// one holds a single message per queue and leaves a killed process's queues
// locked for a minute, and the others keep no order or settle only whole batches.
// The adapter makes those requests itself.
package rocketmq
