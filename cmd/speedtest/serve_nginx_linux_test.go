package main

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/internal/lab/program"
	"github.com/speedtest/speedtest/internal/lab/testbed"
	"github.com/speedtest/speedtest/transport"
	"github.com/speedtest/speedtest/transport/web"
)

// nginxConfig keeps nginx to one process and one folder, around a server block.
const nginxConfig = `daemon off; master_process off; pid nginx.pid; error_log stderr; events {}
http {
access_log off; client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t; scgi_temp_path t;
%s}`

// The server is on its namespace's loopback, so the client can reach only nginx.
func TestRouteThroughNginxAsTheManualSetsItUp(t *testing.T) {
	bed, nginx := newTestbed(t, "nginx"), "nginx"
	dir := t.TempDir()
	pem := filepath.Join(dir, "both.pem")
	cert, err := transport.SelfSignedFile(pem)
	if err != nil {
		t.Fatal(err)
	}
	manual := readText(t, "../../docs/web.md")
	block := regexp.MustCompile("(?s)```nginx\n(.*?)```").FindStringSubmatch(manual)[1]
	config := tempFile(t, "nginx.conf", fmt.Sprintf(nginxConfig, regexp.MustCompile(`/etc/\S+\.pem`).ReplaceAllLiteralString(block, pem)))
	listen := func(port int, args ...string) *program.Process {
		p, err := program.Start(t.Context(), program.Spec{Args: args, Log: filepath.Join(dir, fmt.Sprint(port)), Enter: bed.Server.Enter})
		if err == nil {
			t.Cleanup(p.Stop)
			err = p.Await(func() bool { return bed.Server.Listening(port) })
		}
		if err != nil {
			t.Fatal(err)
		}
		return p
	}
	listen(443, nginx, "-p", dir, "-c", config)
	flags := regexp.MustCompile(`(?m)^speedtest (serve .*)`).FindStringSubmatch(manual)[1]
	server := listen(8080, append([]string{"env", keyVariable + "=", binary}, words(flags)...)...)

	fromClient := func(hostPort string) transport.Dialer {
		return transport.DialContext(func(ctx context.Context, network, addr string) (conn net.Conn, err error) {
			done := make(chan struct{})
			go func() {
				defer close(done)
				runtime.LockOSThread() // so the thread ends with the goroutine
				if err = bed.Client.Enter(); err == nil {
					conn, err = new(net.Dialer).DialContext(ctx, network, addr)
				}
			}()
			<-done
			return conn, err
		}, "tcp", hostPort)
	}
	pinned, _ := transport.Pinned(transport.Fingerprint(cert))
	try := func(url string, config speedtest.Config, want string) {
		t.Helper()
		options := web.DialOptions{TLS: pinned, Under: fromClient, Header: http.Header{"X-Forwarded-For": {"192.0.2.1"}}} // which is a lie
		if err := runOver(t.Context(), webDialer(t, url, options), config); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %s", url, err, want)
		}
	}
	const front = "wss://" + testbed.ServerIP
	try(front+"/speedtest", speedtest.Config{Streams: 3, Direction: speedtest.Bidirectional, Bytes: 1 << 20, Verify: true}, "<nil>")
	try(front+"/speedtest", speedtest.Config{Workload: speedtest.Connections, PayloadSize: 10, Bytes: 50}, "<nil>")
	try(front+"/other", smallTest, "the front answered 404")
	try("ws://"+testbed.ServerIP+":8080", smallTest, "connection refused")
	if bed.Server.Listening(9000) {
		t.Error("--ws alone opened the usual port")
	}
	server.Stop()
	try(front+"/speedtest", smallTest, "the front answered 502")

	log := readText(t, filepath.Join(dir, "8080.stdout"))
	if strings.Count(log, `msg="test`) != 2 || strings.Count(log, `msg="test served" client=`+testbed.ClientIP+" ") != 2 {
		t.Errorf("want two tests, from the client's own address:\n%s", log)
	}
}
