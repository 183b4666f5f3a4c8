# shellcheck shell=bash disable=SC2034
# One Kafka node in KRaft mode. Beside the plain listener it has one with SASL
# (PLAIN and SCRAM), one with SASL over TLS, and one that wants a client certificate.
POM=$SCRIPTS/services.d/kafka.pom.xml
VERSION="kafka.pom.xml $(cksum <"$POM")"
PORT=$((PORT_BASE + 50))
CONTROLLER_PORT=$((PORT + 1))
SASL_PORT=$((PORT + 2))
SASL_TLS_PORT=$((PORT + 3))
MTLS_PORT=$((PORT + 4))
SASL_USER=oncemill
SASL_PASSWORD=oncemill-secret
# Clients tell clusters apart by this id, so each instance has its own.
CLUSTER_ID=oncemill0test0cluster$INSTANCE

# The quick compiler and the serial collector leave a small machine's cores to the tests.
JAVA=(java -Xms128m -Xmx768m -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -XX:-UsePerfData
	-Djava.net.preferIPv4Stack=true -Dorg.slf4j.simpleLogger.defaultLogLevel=warn
	-Dorg.slf4j.simpleLogger.showDateTime=true -cp "$PREFIX/lib/*")

svc_install() {
	command -v mvn >/dev/null || die "kafka needs Maven and Java 17 or later"
	# One at a time: Maven's local repository has no lock of its own.
	flock "$SERVICES_HOME/programs/maven.lock" \
		mvn --batch-mode --quiet -f "$POM" ${WANTED:+"-Dkafka.version=$WANTED"} dependency:copy-dependencies -DoutputDirectory="$PREFIX/lib" >"$PREFIX.log" 2>&1 || {
		tail -n 30 "$PREFIX.log" >&2
		die "Maven could not resolve $POM"
	}
}

# One self-signed certificate serves as the authority, the server's and a client's.
make_certificate() {
	[[ ! -s $DIR/keystore.pem ]] || return 0
	openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 3650 \
		-subj /CN=oncemill-test -addext subjectAltName=IP:127.0.0.1 \
		-keyout "$DIR/key.pem" -out "$DIR/cert.pem" 2>"$DIR/openssl.log" || fail_with_logs "has no certificate"
	(umask 077 && cat "$DIR/key.pem" "$DIR/cert.pem" >"$DIR/keystore.pem")
}

write_config() {
	local listeners=PLAINTEXT://127.0.0.1:$PORT,CONTROLLER://127.0.0.1:$CONTROLLER_PORT
	listeners+=,SASL_PLAINTEXT://127.0.0.1:$SASL_PORT,SASL_SSL://127.0.0.1:$SASL_TLS_PORT,SSL://127.0.0.1:$MTLS_PORT
	cat >"$DIR/server.properties" <<CONF
process.roles=broker,controller
node.id=1
log.dirs=$DIR/data
controller.quorum.bootstrap.servers=127.0.0.1:$CONTROLLER_PORT
controller.listener.names=CONTROLLER
inter.broker.listener.name=PLAINTEXT
listeners=$listeners
advertised.listeners=$listeners
listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT,SASL_SSL:SASL_SSL,SSL:SSL

# A single node has no replica to fall back on, so it flushes before it confirms.
log.flush.interval.messages=1
num.partitions=4
auto.create.topics.enable=false
offsets.topic.replication.factor=1
offsets.topic.num.partitions=2
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
transaction.state.log.num.partitions=2
share.coordinator.state.topic.replication.factor=1
share.coordinator.state.topic.min.isr=1

# Short waits, so that a killed member or a killed node is soon replaced.
group.initial.rebalance.delay.ms=0
group.min.session.timeout.ms=1000
transaction.abort.timed.out.transaction.cleanup.interval.ms=1000
broker.heartbeat.interval.ms=1000
broker.session.timeout.ms=5000

num.network.threads=2
num.io.threads=4
background.threads=2
log.segment.bytes=16777216
log.index.size.max.bytes=262144
log.cleaner.dedupe.buffer.size=16777216

sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512
ssl.keystore.type=PEM
ssl.keystore.location=$DIR/keystore.pem
ssl.truststore.type=PEM
ssl.truststore.location=$DIR/cert.pem
listener.name.ssl.ssl.client.auth=required
CONF
	local name security=org.apache.kafka.common.security
	for name in listener.name.sasl_plaintext listener.name.sasl_ssl; do
		echo "$name.plain.sasl.jaas.config=$security.plain.PlainLoginModule required user_$SASL_USER=\"$SASL_PASSWORD\";"
		echo "$name.scram-sha-256.sasl.jaas.config=$security.scram.ScramLoginModule required;"
		echo "$name.scram-sha-512.sasl.jaas.config=$security.scram.ScramLoginModule required;"
	done >>"$DIR/server.properties"
	echo "$EXTRA_CONFIG" >>"$DIR/server.properties"
}

format_storage() {
	[[ ! -f $DIR/formatted ]] || return 0
	rm -rf "$DIR/data"
	"${JAVA[@]}" kafka.tools.StorageTool format --standalone --cluster-id "$CLUSTER_ID" \
		--config "$DIR/server.properties" \
		--add-scram "SCRAM-SHA-256=[name=$SASL_USER,password=$SASL_PASSWORD]" \
		--add-scram "SCRAM-SHA-512=[name=$SASL_USER,password=$SASL_PASSWORD]" \
		>"$DIR/format.log" 2>&1 || fail_with_logs "could not format its storage"
	touch "$DIR/formatted"
}

svc_start() {
	require_free "$PORT" "$CONTROLLER_PORT" "$SASL_PORT" "$SASL_TLS_PORT" "$MTLS_PORT"
	make_certificate
	write_config
	format_storage
	spawn kafka "${JAVA[@]}" kafka.Kafka "$DIR/server.properties"
}

# A node opens its client ports only after the controller has let it serve.
svc_ready() { port_open "$PORT" && port_open "$SASL_PORT" && port_open "$SASL_TLS_PORT" && port_open "$MTLS_PORT"; }

svc_url() { echo "kafka://127.0.0.1:$PORT"; }

svc_ctl() {
	[[ ${1:-} == security ]] || die "kafka's one ctl command is: security"
	# What a client needs for the other listeners.
	cat <<INFO
sasl=127.0.0.1:$SASL_PORT
sasl_tls=127.0.0.1:$SASL_TLS_PORT
mtls=127.0.0.1:$MTLS_PORT
user=$SASL_USER
password=$SASL_PASSWORD
cert=$DIR/cert.pem
key=$DIR/key.pem
INFO
}
