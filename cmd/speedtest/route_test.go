package main

import (
	"encoding/pem"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"runtime"
	"slices"
	"strings"
	"testing"
)

// lacks fails the test if the run printed text.
func (o outcome) lacks(text string) outcome {
	o.t.Helper()
	if strings.Contains(o.stdout+o.stderr, text) {
		o.t.Errorf("%q printed %q:\n%s%s", o.args, text, o.stdout, o.stderr)
	}
	return o
}

// quoted is the command's own path, as --exec takes it.
func quoted() string { return "'" + binary + "'" }

func TestWhatARouteCannotCarryIsRefused(t *testing.T) {
	t.Parallel()
	// Here _ is a space within an argument.
	for line, cause := range map[string]string{
		"run 127.0.0.1 --quic --proxy http://127.0.0.1":                        "--quic needs UDP",
		"run 127.0.0.1 --quic --proxy socks5://127.0.0.1":                      "--quic is not supported",
		"run 127.0.0.1 --quic --exec go":                                       "--quic needs UDP",
		"run ws://127.0.0.1 --quic":                                            "--quic needs UDP",
		"run 127.0.0.1 -u --proxy HTTPS://127.0.0.1":                           "does not carry UDP",
		"ping 127.0.0.1 -u --proxy http://127.0.0.1":                           "does not carry UDP",
		"ping 127.0.0.1 --irtt --exec go":                                      "--irtt needs UDP",
		"run unix:x --proxy socks5://127.0.0.1":                                "cannot reach a Unix socket",
		"run 127.0.0.1 --proxy socks5://127.0.0.1 --exec go":                   "--proxy and --exec",
		"run 127.0.0.1 --proxy=":                                               "--proxy: .*empty",
		"run 127.0.0.1 --exec=":                                                "--exec: .*empty",
		"run 127.0.0.1 --proxy http://127.0.0.1 --proxy-password-file x":       "needs a user",
		"run 127.0.0.1 --proxy 127.0.0.1:1080":                                 "must start with socks5://",
		"run https://127.0.0.1/test":                                           "must begin with ws://",
		"run 127.0.0.1:80/test":                                                "must begin with ws://",
		"run 127.0.0.1 --proxy-password-file x":                                "needs --proxy",
		"run 127.0.0.1 --proxy http://127.0.0.1 --proxy-ca x":                  "needs --proxy https",
		"run 127.0.0.1 --exec go -4":                                           "cannot be applied with --exec",
		"run --exec go --tls":                                                  "give --pin or --sni",
		"run --exec go_serve_--stdio --crr":                                    "needs one server",
		"run --exec go_%h":                                                     "needs an address",
		"run --exec go_|_go":                                                   "no shell",
		"run --exec no-such-program":                                           "--exec: .*not found",
		"run --exec go_%h -- -oProxyCommand":                                   "taken for an option",
		"run --exec go_%h ws://-oProxyCommand":                                 "taken for an option",
		"run --exec go_%h [::1%$(id)]:9000":                                    "shell syntax",
		"run ws://127.0.0.1 --tls":                                             "wss://",
		"run ws://127.0.0.1 --insecure":                                        "wss://",
		"run ws://127.0.0.1 -p 80":                                             "--port",
		"run --exec go -p 1":                                                   "<address>",
		"ping":                                                                 "<address>",
		"exporter --allow 127.0.0.1 --module x=ws://127.0.0.1":                 "wss://%h",
		"exporter --allow 127.0.0.1 --module x=-u_--proxy_http://127.0.0.1:80": "does not carry UDP",
	} {
		args := words(line)
		for i := range args {
			args[i] = strings.ReplaceAll(args[i], "_", " ")
		}
		execute(t, args...).expect(exitUsage, cause)
	}
}

func TestNoMistakeShowsAPassword(t *testing.T) {
	t.Parallel()
	for _, args := range [][]string{
		words("run 127.0.0.1 -J --proxy socks5://me:4711/4711@127.0.0.1"),
		words("run 127.0.0.1 -J --proxy me:4711@127.0.0.1"),
		words("run 127.0.0.1 socks5://me:4711\"@127.0.0.1"),
		words("run 127.0.0.1 --sni --proxy=socks5://me:4711\"@127.0.0.1"),
		words("run -J socks5://me:4711@127.0.0.1"),
		words("run -J ws://localhost:4711/4711@127.0.0.1"),
		words("ping -p1 socks5://me:4711=@127.0.0.1:2"),
		words("exporter --allow 127.0.0.1", "--module=--proxy socks5://me:4711@127.0.0.1"),
		words("exporter --allow 127.0.0.1", "--module=--proxy socks5://me:4711=@127.0.0.1"),
		words("exporter --allow 127.0.0.1", "--module=x=ws://%h socks5://me:4711@127.0.0.1"),
		words("run 127.0.0.1 ws://127.0.0.1/?token=4711"),
		words("run 127.0.0.1 ws://me:4711?@127.0.0.1/?a=4711@b&token=4711"),
		words("run 127.0.0.1 -J --exec", "SSHPASS=4711 sshpass -e ssh"),
		words("run -J https://127.0.0.1/?token=4711"),
		words("ping https://127.0.0.1/?token=4711"),
		words("ping ws:/127.0.0.1/?token=4711"),
		words("exporter --allow 127.0.0.1 --module wss://%h/?token=4711"),
		words("exporter --allow 127.0.0.1 --module", `--exec "go -p 4711 me@jump"`),
		words("exporter --allow 127.0.0.1 --module x=-t1 --module", `x=--exec "go -p 4711"`),
	} {
		execute(t, args...).expect(exitUsage).lacks("4711")
	}
	execute(t, "ping", "-J", "ws://me:pass-word@"+closedPort(t)+"/?key=pass-word").expect(exitFailed, `"target":"ws://127`).lacks("pass-word")
}

func TestAnUnusedProxyIsNamed(t *testing.T) {
	t.Parallel()
	closed := closedPort(t)
	url := "socks5://me:pass-word@" + closed
	for line, variable := range map[string]string{
		"run " + closed:                     "ALL_PROXY",
		"ping --tcp " + closed:              "https_proxy",
		"run " + closed + " --proxy " + url: "",
		"run unix:none":                     "",
		"ping unix:none":                    "",
		"selftest -n1":                      "",
	} {
		cmd := command(t, words(line)...)
		cmd.Env = append(cmd.Env, "ALL_PROXY=", "all_proxy=", "HTTPS_PROXY=", "https_proxy=")
		if variable == "" {
			cmd.Env = append(cmd.Env, "ALL_PROXY="+url)
			launch(t, cmd).wait().lacks("is set")
			continue
		}
		cmd.Env = append(cmd.Env, variable+"="+url)
		if out := launch(t, cmd).wait().lacks("pass-word"); !strings.Contains(strings.ToLower(out.stderr), strings.ToLower(variable)+" is set") {
			t.Errorf("%s: %s", line, out.stderr)
		}
	}
}

func TestExecNeedsNoAddress(t *testing.T) {
	t.Parallel()
	serve := quoted() + " serve --stdio"
	execute(t, "run", "-n1M", "-u", "-b0", "--exec", serve).expect(exitOK, "Testing exec speedtest")
	execute(t, "run", "-n1M", "--tls", "--insecure", "--exec", serve+" --tls").expect(exitOK, "Testing tls over exec speedtest")
	execute(t, "ping", "-c2", "-i10ms", "--exec", serve).expect(exitOK, "exec speedtest")
	execute(t, "run", "--exec", serve+" --no-such-flag").expect(exitFailed, "exit status 2; it said: .*unknown flag --no-such-flag")
}

func TestAnHTTPSProxyIsVerified(t *testing.T) {
	t.Parallel()
	front := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) }))
	front.Config.ErrorLog = log.New(io.Discard, "", 0)
	front.StartTLS()
	defer front.Close()
	roots := tempFile(t, "roots", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: front.Certificate().Raw})))
	execute(t, words("run 127.0.0.1 --tls --insecure --proxy", front.URL)...).expect(exitFailed, "certificate.*\n.*--proxy-ca")
	execute(t, words("run 127.0.0.1 --proxy", front.URL, "--proxy-ca", roots)...).expect(exitFailed, "cannot reach the target: it answered 502")
}

func TestATimeoutNamesTheHop(t *testing.T) {
	t.Parallel()
	execute(t, words("run 127.0.0.1 --connect-timeout 1 --proxy socks5://"+silentPort(t))...).expect(exitFailed, "timed out.*gave no SOCKS5 answer")
}

func TestWordsSplitAsInAShell(t *testing.T) {
	cases := map[string][]string{
		"":                       nil,
		" a \t b\n":              {"a", "b"},
		`a'b c'd "" "it's" '"'`:  {"ab cd", "", "it's", `"`},
		`sh -c 'a | b; echo $c'`: {"sh", "-c", "a | b; echo $c"},
	}
	bad := []string{`'a`, `"a`, `a|b`, `$HOME`}
	if runtime.GOOS != "windows" {
		cases[`a\ b \| '\' "\"\a\\"`], cases["a \\\n b"] = []string{"a b", "|", `\`, `"\a\`}, []string{"a", "b"}
		bad = append(bad, `a\`)
	}
	for line, want := range cases {
		if got, err := splitWords(line, shellSyntax); err != nil || !slices.Equal(got, want) {
			t.Errorf("%q gave %q, %v", line, got, err)
		}
	}
	for _, line := range bad {
		if got, err := splitWords(line, shellSyntax); err == nil {
			t.Errorf("%q gave %q", line, got)
		}
	}
}
