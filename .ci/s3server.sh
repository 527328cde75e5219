# shellcheck shell=bash
# What .ci/seaweedfs and .ci/minio share. Each defines these, and then calls main:
#
#   name, port, ports   its name, its S3 port, and how many ports it takes from that one on
#   sockets             the files that the server leaves outside $dir
#   find_program        prints the server's path
#   launch              replaces the shell with $program, whose arguments name a path in $dir
#   prepare             makes the bucket cairn-test, and succeeds once the server takes writes
url=http://127.0.0.1:$port
dir=${TMPDIR:-/tmp}/cairn-$name-$(id -u)-$port

fail() {
	echo "$name: $*" >&2
	exit 1
}

# installed PROGRAM PACKAGE VERSION prints the path of a program from conda-forge, in the user's cache.
installed() {
	local prefix=${XDG_CACHE_HOME:-$HOME/.cache}/cairn/$2-$3
	if [[ ! -x $prefix/bin/$1 ]]; then
		command -v micromamba >/dev/null || fail "install $1 or micromamba first"
		micromamba create -q -y -p "$prefix" --override-channels -c conda-forge "$2=$3" >&2 || fail "could not install $2 $3"
	fi
	echo "$prefix/bin/$1"
}

# put USER PATH DATA sends a signed PUT.
put() {
	curl -fsS -o /dev/null --noproxy '*' --max-time 30 --aws-sigv4 aws:amz:us-east-1:s3 --user "$1:$1secret" \
		-H 'x-amz-content-sha256: UNSIGNED-PAYLOAD' -H 'Content-Type: application/octet-stream' \
		-X PUT --data-binary "$3" "$url/$2" 2>>"$dir/log"
}

listening() { (: <"/dev/tcp/127.0.0.1/$1") 2>/dev/null; }

# running succeeds if the recorded process is still this directory's server.
running() {
	[[ -f $dir/pid ]] && [[ $(ps -ww -o args= -p "$(<"$dir/pid")") == *"$dir/"* ]]
}

stop() {
	# SIGTERM can take over 20 s, and the data is not worth keeping.
	if running; then
		kill -KILL "$(<"$dir/pid")"
		while listening "$port"; do sleep 0.1; done
		rm -f "${sockets[@]}"
	fi
	rm -rf "$dir"
}

start() {
	local pid p deadline
	program=$(find_program)
	for ((p = port; p < port + ports; p++)); do
		if listening "$p"; then
			fail "port $p is taken: stop that server, or set CAIRN_TEST_S3_PORT"
		fi
	done
	rm -rf "$dir"
	mkdir -m 700 "$dir"
	launch </dev/null >>"$dir/log" 2>&1 &
	pid=$! deadline=$((SECONDS + 120))
	echo "$pid" >"$dir/pid"
	until prepare; do
		if ((SECONDS > deadline)) || ! kill -0 "$pid" 2>/dev/null; then
			tail -n 20 "$dir/log" >&2
			stop
			fail "the server did not become ready"
		fi
		sleep 0.5
	done
	echo "export CAIRN_TEST_S3=$url"
}

main() {
	case ${1:-} in
	start | stop) "$1" ;;
	*) fail "usage: $0 start|stop" ;;
	esac
}
