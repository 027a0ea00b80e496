package main

import (
	"encoding/json"
	"errors"
	"regexp"
	"strings"
	"testing"
)

func runCheck(t *testing.T, input string, args ...string) (output string, code int, message string) {
	t.Helper()
	var out strings.Builder
	command := newCheckCommand()
	command.SetArgs(args)
	command.SetIn(strings.NewReader(input))
	command.SetOut(&out)
	var exit checkExit
	if err := command.ExecuteContext(t.Context()); err != nil && !errors.As(err, &exit) {
		t.Fatalf("%v has no exit code", err)
	}
	return out.String(), exit.ExitCode(), exit.Error()
}

func TestCheckExitsWithTheVerdict(t *testing.T) {
	for code, c := range []struct{ health, report string }{
		{"Healthy", `{"smart_status":{"passed":true}}`},
		{"Degraded", `{"nvme_smart_health_information_log":{"critical_warning":2}}`},
		{"Failed", `{"smart_status":{"passed":false}}`},
		{"Unknown", `{"smartctl":{"exit_status":4}}`},
	} {
		output, got, message := runCheck(t, c.report, "--smartctl-json", "-", "-o", "json")
		var results []struct {
			Health  string             `json:"health"`
			Reasons *[]json.RawMessage `json:"reasons"`
		}
		if err := json.Unmarshal([]byte(output), &results); err != nil || len(results) != 1 || results[0].Health != c.health || results[0].Reasons == nil {
			t.Errorf("want %s with reasons, got %s (%v)", c.health, output, err)
		}
		if got != code || message != "" {
			t.Errorf("%s exits with %d and %q", c.health, got, message)
		}
	}
}

func TestCheckRefusesBadInput(t *testing.T) {
	absent := t.TempDir() + "/absent"
	for words, args := range map[string][]string{
		"use table or json":   {"--smartctl-json", "-", "-o", "yaml"},
		"no JSON":             {"--smartctl-json", "-"},
		"no such file":        {"--smartctl-json", absent},
		"name a block device": {absent},
		"needs a DEVICE":      {"--smartctl-json", "-", "--smartctl-type", "sat"},
		"timeout":             {absent, "--timeout", "0s"},
		"unknown flag":        {absent, "--wipe"},
	} {
		if output, code, message := runCheck(t, "text", args...); output != "" || code != checkNotMade || !strings.Contains(message, words) {
			t.Errorf("%v gave %q, code %d and %q", args, output, code, message)
		}
	}
}

func TestCheckJudgesEveryReport(t *testing.T) {
	const sound, failing = `{"smart_status":{"passed":true}}`, `{"smart_status":{"passed":false}}`
	for _, input := range []string{
		sound + failing + sound,
		"[" + sound + ",\n" + failing + "," + sound + "]\n",
		"[" + sound + "][" + failing + "]" + sound,
		"/dev/sda:\n" + sound + "\nWarning [x]\n" + failing + "\n" + sound + "\ndone",
	} {
		output, code, _ := runCheck(t, input, "--smartctl-json", "-")
		if !regexp.MustCompile(`#1 .*Healthy.*\n.*#2 .*Failed.*\n.*#3 .*Healthy`).MatchString(output) || code != 2 {
			t.Errorf("%s gave code %d and\n%s", input, code, output)
		}
	}
	for input, words := range map[string]string{
		sound + failing[:20]:     "report 2 is not",
		"[" + sound + ",":        "cut short after report 1",
		sound + `{"kind":"Pod"}`: "report 2: it is JSON, but not",
		"[]":                     "no JSON",
	} {
		if _, code, message := runCheck(t, input, "--smartctl-json", "-"); code != checkNotMade || !strings.Contains(message, words) {
			t.Errorf("%s gave code %d and %q", input, code, message)
		}
	}
}
