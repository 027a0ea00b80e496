package cleaner

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/e2e/testdisk"
)

func script(text string) External { return Command([]string{"sh", "-ec", text}) }

type externalFunc func(ctx context.Context, path string) error

func (externalFunc) Name() string { return "job" }

func (f externalFunc) Run(ctx context.Context, path string) error { return f(ctx, path) }

const zeroEightMiB = `dd if=/dev/zero of="$LOCAL_PV_BLKDEVICE" bs=1M count=8`

func TestCleanerThatLeavesZerosIsEnough(t *testing.T) {
	d := testdisk.New(t, 8*mib).Filled(t)
	// blkdiscard opens exclusively, so this also shows that the device is lent.
	o := tryWipe(t, d.Path, Plan{External: script(`blkdiscard -z "$LOCAL_PV_BLKDEVICE"`)}).succeeded(t)
	want(t, "report", o.Report, Report{"sh", LevelClear, VerifyFull, d.Size, d.Size, 0})
	wantZeros(t, d)
}

func TestCleanerThatLeavesDataIsFollowedByTheNativeWipe(t *testing.T) {
	for name, text := range map[string]string{
		"nothing":        "true",
		"signatures":     `dd if=/dev/zero of="$LOCAL_PV_BLKDEVICE" bs=1M count=1`,
		"noise":          `dd if=/dev/urandom of="$LOCAL_PV_BLKDEVICE" bs=1M count=8`,
		"all but a word": zeroEightMiB + `; printf secret | dd of="$LOCAL_PV_BLKDEVICE" bs=1 seek=5000000`,
	} {
		for _, verify := range []Verify{VerifyFull, VerifySampled} {
			t.Run(name+string(verify), func(t *testing.T) {
				d := testdisk.New(t, 8*mib).Filled(t)
				o := tryWipe(t, d.Path, Plan{Settings: Settings{Verify: verify}, External: script(text)}).succeeded(t, NoticeCleanerLeftData)
				want(t, "method", o.Method, "sh+Unmap")
				wantZeros(t, d)
			})
		}
	}
}

func TestACleanerFindsNoLabelThatUdevWouldActivate(t *testing.T) {
	// md keeps its superblock 4 KiB from the start, or 8 KiB from the end.
	for head, wantKept := range map[string]bool{"LABELONE": false, luksMagic: true} {
		d := testdisk.New(t, 8*mib).Filled(t)
		f, err := os.OpenFile(d.Path, os.O_WRONLY|os.O_SYNC, 0)
		must(t, err)
		_, err = f.WriteString(head)
		must(t, errors.Join(err, f.Close()))
		before := d.Contents(t)
		var lent []byte
		// Passes leave out the markers, one of which could fall on a label.
		tryWipe(t, d.Path, Plan{Settings: Settings{Passes: 2, Method: MethodZero}, External: externalFunc(func(context.Context, string) error {
			lent = d.Contents(t)
			return nil
		})}).succeeded(t)
		blank := make([]byte, mib)
		want(t, "the start is as it was", bytes.Equal(lent[:mib], before[:mib]), wantKept)
		want(t, "the start is blank", bytes.Equal(lent[:mib], blank), !wantKept)
		want(t, "the end is blank", bytes.Equal(lent[7*mib:], blank), true)
	}
}

func TestMarkersAreCheckedEvenWithNoVerification(t *testing.T) {
	d, none := testdisk.New(t, 8*mib).Filled(t), Settings{Verify: VerifyNone}
	tryWipe(t, d.Path, Plan{Settings: none, External: script("true")}).succeeded(t, NoticeCleanerLeftData)
	wantZeros(t, d)
	want(t, "level", tryWipe(t, d.Path, Plan{Settings: none, External: script(zeroEightMiB)}).succeeded(t).Level, LevelUnverified)
}

func TestPassesAreOwedWhateverTheCleanerDid(t *testing.T) {
	d := testdisk.New(t, 8*mib).Filled(t)
	o := tryWipe(t, d.Path, Plan{Settings: Settings{Method: MethodOverwrite}, External: script(zeroEightMiB)}).succeeded(t)
	want(t, "method", o.Method, "sh+Overwrite")
}

func TestFailedCleanerFailsTheWipeWithTheEndOfItsOutput(t *testing.T) {
	d := testdisk.New(t, mib)
	o := tryWipe(t, d.Path, Plan{External: script(`seq 200000; printf 'no \033[1mkey\n' >&2; exit 3`)}).failed(t, nil, `200000 no \x1b[1mkey`)
	if text := o.err.Error(); len(text) > 2*tailSize || !strings.Contains(text, "exit status 3") {
		t.Errorf("error is %s", text)
	}
	tryWipe(t, d.Path, Plan{External: Command([]string{"/no/such/cleaner"})}).failed(t, os.ErrNotExist, "image")
	tryWipe(t, d.Path, Plan{External: Command(nil)}).failed(t, nil, "empty")
	tryWipe(t, d.Path, Plan{External: script("sleep 600"), Settings: Settings{CommandTimeout: 50 * time.Millisecond}}).failed(t, nil, "raise wipe.commandTimeout")
}

func TestRestartRejoinsTheCleanerAndKeepsItsMarkers(t *testing.T) {
	d := testdisk.New(t, 8*mib).Filled(t)
	ctx, kill := context.WithCancel(t.Context())
	plan := Plan{External: externalFunc(func(context.Context, string) error { kill(); return ctx.Err() })}
	o := tryWipeWith(t, d.Path, plan, func(v *discovery.Opened, p Plan) (Proof, error) { return Wipe(ctx, v, p) }).failed(t, context.Canceled, "")
	begun := o.saved[len(o.saved)-1]

	runs := 0
	plan = Plan{Resume: begun, External: externalFunc(func(context.Context, string) error { runs++; return nil })}
	testdisk.Run(t, "", "blkdiscard", "-f", d.Path) // it finished while the agent was down
	o = tryWipe(t, d.Path, plan).succeeded(t)
	want(t, "runs", runs, 1)

	plan.Resume = o.saved[len(o.saved)-1]
	d.Plant(t, 5*mib, 16)
	tryWipe(t, d.Path, plan).succeeded(t, NoticeCleanerLeftData)
	want(t, "runs after it had finished", runs, 1)
	wantZeros(t, d)
}

func TestDiskSwappedWhileLentIsNotWiped(t *testing.T) {
	mine, other, link := testdisk.New(t, mib), testdisk.New(t, mib).Filled(t), filepath.Join(t.TempDir(), "a")
	must(t, os.Symlink(mine.Path, link))
	tryWipe(t, link, Plan{External: script(`ln -sf ` + other.Path + ` "$LOCAL_PV_BLKDEVICE"`)}).failed(t, discovery.ErrOtherVolume, "")
	want(t, "the other disk's data", secretBytes(t, other), other.Size)
}

// leavesAChild writes the ID of a grandchild to the file given as its device.
const leavesAChild = `sleep 600 & echo $! >"$LOCAL_PV_BLKDEVICE"; `

const agentVariable = "CLEANER_TEST_AGENT"

func playAgentIfAsked() {
	if file := os.Getenv(agentVariable); file != "" {
		fmt.Println(script(leavesAChild+"wait").Run(context.Background(), file))
		os.Exit(1)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("never saw " + what)
		}
	}
}

func TestNoChildOfACommandOutlivesIt(t *testing.T) {
	for name, start := range map[string]func(t *testing.T, file string) (end func()){
		"exit": func(t *testing.T, file string) func() {
			must(t, script(leavesAChild).Run(t.Context(), file))
			return func() {}
		},
		"cancel": func(t *testing.T, file string) func() {
			ctx, cancel := context.WithCancel(t.Context())
			result := make(chan error)
			go func() { result <- script(leavesAChild+"wait").Run(ctx, file) }()
			return func() { cancel(); outcome{err: <-result}.failed(t, nil, "killed") }
		},
		"agent killed": func(t *testing.T, file string) func() {
			agent := exec.Command("/proc/self/exe")
			agent.Env = append(os.Environ(), agentVariable+"="+file)
			must(t, agent.Start())
			return func() { must(t, agent.Process.Kill()); _ = agent.Wait() }
		},
	} {
		t.Run(name, func(t *testing.T) {
			file := filepath.Join(t.TempDir(), "pid")
			end := start(t, file)
			var pid []byte
			eventually(t, "the child", func() bool { pid, _ = os.ReadFile(file); return bytes.HasSuffix(pid, []byte("\n")) })
			end()
			eventually(t, "its end", func() bool {
				stat, err := os.ReadFile("/proc/" + strings.TrimSpace(string(pid)) + "/stat")
				return err != nil || bytes.Contains(stat, []byte(") Z "))
			})
		})
	}
}

func TestCommandRunsAtLowIOPriority(t *testing.T) {
	testdisk.Run(t, "", "ionice")
	outcome{err: script("ionice; false").Run(t.Context(), "")}.failed(t, nil, "best-effort: prio 7")
}
