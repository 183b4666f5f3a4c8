// Package kafka is the Apache Kafka adapter, for URLs such as
// kafka://host:9092,host2:9092. It needs Kafka 2.8 or later.
//
// The producer is idempotent and waits for all in-sync replicas. The key
// metadata is the record key, partitioned as the Java client does. Consumers
// read committed records only, a new group starts at the oldest offset, and an
// offset is committed only when everything before it has been acked.
//
// [Process] runs a Kafka-to-Kafka handler in Kafka transactions.
//
// The driver's options, in the URL's query or in adapters.Config.Options:
//
//	sasl_mechanism      scram-sha-512 (default), scram-sha-256 or plain; used with a username
//	partitions          of a topic that the adapter creates; default: the broker's
//	replication_factor  of such a topic; default: 3, or as many as the cluster has nodes
//	max_message_bytes   the largest record and batch; default 1048576
//	session_timeout     how long a dead member keeps its partitions; default 10s
//	commit_interval     how often acked offsets are committed; default 1s
//	group_per_topic     name the Kafka group GROUP.TOPIC, so that topics rebalance apart; default false
//
// Records are marshaled by watermill-kafka, so its stock publisher and
// subscriber read and write the same topics. They are sent and fetched with
// sarama, the client beneath it, because the stock publisher sends one record
// per round trip and ignores contexts, and the stock subscriber holds one
// message per partition and stalls a rebalance while that message is nacked.
// sarama runs the group, but the adapter makes the fetch requests: reader.go says why.
package kafka
