# The orders service is moving to Kafka.
broker:
  url: amqp://rabbit.example.com/shop
brokers:
  kafka:
    url: kafka://kafka-1.example.com,kafka-2.example.com
    username: orders
    max_in_flight: 1024
    tls:
      server_name: kafka.example.com
  kafka-new: {url: "kafka://new.example.com"}
routes:
  orders: kafka
  Orders.EU-west: kafka-new
  1.10: kafka
  "*": default
sent_log:
  age: 7d
  max_size: 2GiB
  only_ids: true
