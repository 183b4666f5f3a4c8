# shellcheck shell=bash disable=SC2034
POM=$SCRIPTS/services.d/rocketmq.pom.xml
LAUNCHER=$SCRIPTS/services.d/rocketmq.java
VERSION="$(sed -n 's|.*<rocketmq.version>\(.*\)<.*|\1|p' "$POM") $(cat "$POM" "$LAUNCHER" | cksum)"
PORT=$((PORT_BASE + 60))
# Lines for the name server, and flags for Java.
NAMESRV_CONFIG='' JAVA_FLAGS=()
# The broker also opens BROKER_PORT - 2, and BROKER_PORT + 1 for replication.
BROKER_PORT=$((PORT + 4))

svc_install() {
	local tool
	for tool in java javac mvn; do
		command -v $tool >/dev/null || die "rocketmq needs a JDK 17 or later and Maven; $tool is missing"
	done
	# One Maven at a time: they share a local repository.
	flock "$SERVICES_HOME/programs/maven.lock" \
		mvn --batch-mode --quiet --file "$POM" dependency:copy-dependencies "-DoutputDirectory=$PREFIX/lib" >"$PREFIX.log" 2>&1 || {
		tail -n 30 "$PREFIX.log" >&2
		die "Maven could not fetch RocketMQ"
	}
	javac -proc:none -cp "$PREFIX/lib/*" -d "$PREFIX" "$LAUNCHER"
}

# EXTRA_CONFIG goes to the broker. Its tls.* lines are read too, by both servers.
svc_start() {
	require_free "$PORT" $((BROKER_PORT - 2)) "$BROKER_PORT" $((BROKER_PORT + 1))
	cat >"$DIR/namesrv.conf" <<CONF
bindAddress=$HOST
listenPort=$PORT
serverSelectorThreads=1
serverWorkerThreads=2
$NAMESRV_CONFIG
CONF
	cat >"$DIR/broker.conf" <<CONF
brokerName=broker-a
namesrvAddr=$HOST:$PORT
bindAddress=$HOST
brokerIP1=$HOST
brokerIP2=$HOST
listenPort=$BROKER_PORT
flushDiskType=SYNC_FLUSH
autoCreateTopicEnable=false
# A loaded machine is slow, not broken.
brokerFastFailureEnable=false
syncFlushTimeout=20000
osPageCacheBusyTimeOutMills=20000
diskMaxUsedSpaceRatio=95
# Small files and few threads.
mappedFileSizeCommitLog=134217728
mappedFileSizeConsumeQueue=200000
mappedFileSizeTimerLog=10485760
maxHashSlotNum=100000
maxIndexNum=2000000
timerWheelEnable=false
serverSelectorThreads=1
serverWorkerThreads=2
pullMessageThreadPoolNums=4
# Retries and check-backs within a test's patience.
messageDelayLevel=1s 1s 1s 1s 1s 1s 1s 1s 1s 1s 1s 1s 1s 1s 1s 1s 1s 1s
transactionCheckInterval=1000
transactionCheckMax=300
transactionOpBatchInterval=200
$EXTRA_CONFIG
CONF
	cat >"$DIR/logback.xml" <<'CONF'
<configuration>
  <appender name="out" class="org.apache.rocketmq.logging.ch.qos.logback.core.ConsoleAppender">
    <encoder><pattern>%d %p %c - %m%n</pattern></encoder>
  </appender>
  <root level="WARN"><appender-ref ref="out"/></root>
</configuration>
CONF
	: >"$DIR/rocketmq.log"
	# The one TLS setting that is not read from the file.
	local tls_mode
	tls_mode=$(sed -n 's/^tls.server.mode=//p' "$DIR/broker.conf")
	# A client inside the broker that lacks a name server asks a public host for one.
	NAMESRV_ADDR=$HOST:$PORT spawn rocketmq java \
		-Xms128m -Xmx1g -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -XX:-UsePerfData "${JAVA_FLAGS[@]}" \
		--add-opens=java.base/java.nio=ALL-UNNAMED --add-opens=java.base/java.lang=ALL-UNNAMED \
		--add-opens=java.base/sun.nio.ch=ALL-UNNAMED --add-opens=java.base/jdk.internal.ref=ALL-UNNAMED \
		-Djava.net.preferIPv4Stack=true -Dfile.encoding=UTF-8 "-Djava.io.tmpdir=$DIR" \
		"-Drocketmq.home.dir=$DIR" "-Duser.home=$DIR" "-Drocketmq.namesrv.addr=$HOST:$PORT" \
		"-Drmq.logback.configurationFile=$DIR/logback.xml" "-Dtls.config.file=$DIR/broker.conf" \
		"-Dtls.server.mode=${tls_mode:-permissive}" -cp "$PREFIX:$PREFIX/lib/*" Launcher "$DIR/namesrv.conf" "$DIR/broker.conf"
}

svc_ready() { grep -q 'The broker is ready' "$DIR/rocketmq.log" && port_open "$BROKER_PORT"; }

svc_url() { echo "rocketmq://127.0.0.1:$PORT"; }
