#!/usr/bin/env bash
# Fetches the jars and compiles the Java peers, outside the checkout and only
# after a change, and prints their class path.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")"
# shellcheck source=scripts/lib/install.sh
. ../../../../scripts/lib/install.sh

JARS=$SERVICES_HOME/programs/java-peers-lib
CLASSES=$SERVICES_HOME/programs/java-peers

fetch() {
	# One Maven at a time: they share a local repository.
	MAVEN_OPTS="${MAVEN_OPTS:-} -XX:+UseSerialGC -XX:TieredStopAtLevel=1" flock "$SERVICES_HOME/programs/maven.lock" \
		mvn --batch-mode --quiet --file pom.xml dependency:copy-dependencies "-DoutputDirectory=$JARS" >&2
}

for tool in java javac mvn; do
	command -v $tool >/dev/null || die "the Java peers need a JDK 17 or later and Maven; $tool is missing"
done
make_home
install_once "$JARS" "$(cksum <pom.xml)" fetch
install_once "$CLASSES" "$(cat pom.xml ./*.java | cksum)" \
	javac -J-XX:+UseSerialGC -J-XX:TieredStopAtLevel=1 -proc:none -encoding UTF-8 -cp "$JARS/*" -d "$CLASSES" ./*.java
echo "$CLASSES:$JARS/*"
