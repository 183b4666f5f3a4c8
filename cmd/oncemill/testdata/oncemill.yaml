# The settings of the orders service.
database:
  url: postgres://orders@db.example.com/shop
  table_prefix: shop_
  shards: 4

broker:
  url: amqp://rabbit.example.com/shop
  username: orders
  publish_timeout: 10s
