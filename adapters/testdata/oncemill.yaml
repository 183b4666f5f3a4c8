# The broker that the orders service uses.
broker:
  url: amqps://rabbit-1.example.com,rabbit-2.example.com/shop
  username: orders
  password: "0123 café"
  max_in_flight: 1024
  no_auto_create: true
  nack_delay: 250ms
  tls:
    server_name: rabbit.example.com
  options:
    single_active_consumer: true

database:
  url: postgres://orders@db.example.com/shop
