package transfer

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/diskwarden/diskwarden/cleaner"
)

// rsyncKeeps is links, hard links, owners, special files, times, modes, ACLs and
// extended attributes, rsync's own too, of a whole tree.
const rsyncKeeps = "-lHogDtpAXXr"

// rsyncServer is what a client of rsync 3.2 or later would start for rsyncClient.
// It is fixed here, since the sender must take no command line from its peer.
var rsyncServer = []string{"--server", "--sender", rsyncKeeps + "e.iLsfxCIvu", "--numeric-ids", ".", jailVolume + "/"}

// rsyncShell stands in for ssh: it joins the client to descriptors 3 and 4, and
// ends with the server, for which the client waits.
const rsyncShell = `sh -c 'exec 5<&0; cat <&5 >&4 & exec cat <&3' sh`

// rsync's exit codes for a run that went on after trouble with some files.
const rsyncPartial, rsyncVanished = 23, 24

// rsyncMemory bounds each of rsync's processes, which hold all the names of a directory at once.
const rsyncMemory = 1 << 30

// relayBuffer is the most that one frame of rsync's stream holds.
const relayBuffer = 256 << 10

func rsyncClient(pass Pass, hidesLostAndFound, spareAtTop bool) []string {
	args := []string{
		rsyncKeeps, "--numeric-ids", "--sparse", "--whole-file", "--delete", "--modify-window=-1",
		"--partial", // keeps a damaged file, with its attributes, for the rescue
		"--blocking-io", "--rsh=" + rsyncShell,
	}
	if pass == Final {
		args = append(args, "--ignore-errors") // or one unreadable directory would stop all deletion
	}
	if hidesLostAndFound {
		args = append(args, "--filter=H /"+lostAndFound)
	}
	if spareAtTop {
		args = append(args, "--filter=P /"+lostAndFound)
	}
	for _, pattern := range foreignXattrs {
		args = append(args, "--filter=-x "+pattern)
	}
	return append(args, "source:", jailVolume+"/")
}

// rsync is one end of a run, in a jail, with no network. It is the first process
// of a PID namespace, so that once it has been waited for none of its children is left.
type rsync struct {
	cmd    *exec.Cmd
	kill   context.CancelFunc
	input  *os.File
	output *os.File
	stream *bufio.Reader
	said   complaints
}

func startRsync(ctx context.Context, j *jail, args []string, isServer bool) (*rsync, error) {
	theirInput, input, err := widePipe()
	if err != nil {
		return nil, err
	}
	defer theirInput.Close()
	output, theirOutput, err := widePipe()
	if err != nil {
		return nil, errors.Join(err, input.Close())
	}
	defer theirOutput.Close()
	r := &rsync{input: input, output: output, stream: bufio.NewReader(output)}
	ctx, r.kill = context.WithCancel(ctx)
	err = j.do(func() error {
		r.cmd = exec.CommandContext(ctx, "rsync", args...)
		r.cmd.Env, r.cmd.Stderr = []string{"PATH=/usr/bin:/bin", "LC_ALL=C"}, &r.said
		r.cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWPID | unix.CLONE_NEWNET, Pdeathsig: syscall.SIGKILL}
		if isServer {
			r.cmd.Stdin, r.cmd.Stdout = theirInput, theirOutput
		} else {
			r.cmd.Stdout, r.cmd.ExtraFiles = &r.said, []*os.File{theirInput, theirOutput}
		}
		return r.cmd.Start()
	})
	if err == nil { // it sees no file, and forks no helper, before its stream is relayed
		_ = unix.Prlimit(r.cmd.Process.Pid, unix.RLIMIT_AS, &unix.Rlimit{Cur: rsyncMemory, Max: rsyncMemory}, nil) // it fails only if rsync has left
	}
	if err != nil {
		r.kill()
		return nil, errors.Join(fmt.Errorf("cannot run rsync, which the agent's image must have: %w", err), input.Close(), output.Close())
	}
	return r, nil
}

func widePipe() (r, w *os.File, err error) {
	if r, w, err = os.Pipe(); err == nil {
		_, _ = unix.FcntlInt(w.Fd(), unix.F_SETPIPE_SZ, relayBuffer) // a narrow one is only slower
	}
	return r, w, err
}

// wait gives the exit code, or -1 after a signal.
func (r *rsync) wait() int {
	_ = r.cmd.Wait() // the code says it all
	r.kill()
	_, _ = r.input.Close(), r.output.Close()
	return r.cmd.ProcessState.ExitCode()
}

// relay carries the stream until both ends have exited. peerEnded is called
// after the other end's last byte.
func (r *rsync) relay(ctx context.Context, w *wire, limiter *cleaner.Limiter, received func(int64), peerEnded func()) error {
	var group errgroup.Group
	carry := func(step func(buf []byte) (int, error)) error {
		for buf := make([]byte, relayBuffer); ; {
			n, err := step(buf)
			if err == nil {
				err = limiter.Wait(ctx, int64(n))
			}
			if err != nil {
				r.kill()
			}
			if err != nil || n == 0 {
				return err
			}
		}
	}
	group.Go(func() error {
		return carry(func(buf []byte) (int, error) {
			n, _ := r.stream.Read(buf) // any error is its end
			return n, w.write(frameData, buf[:n])
		})
	})
	err := carry(func(buf []byte) (int, error) {
		data, err := w.read(frameData, buf)
		_, _ = r.input.Write(data) // if it has left, its exit code says why
		received(int64(len(data)))
		return len(data), err
	})
	peerEnded()
	if sendErr := group.Wait(); err == nil {
		return sendErr
	}
	return err
}

// serveRsync is the source's end. The server speaks first, once it is loaded, and
// does nothing before it is answered: so the jail is sealed before it sees a file.
func serveRsync(ctx context.Context, j *jail, w *wire, limiter *cleaner.Limiter) error {
	r, err := startRsync(ctx, j, rsyncServer, true)
	if err != nil {
		return err
	}
	if _, err := r.stream.Peek(1); errors.Is(err, io.EOF) {
		return fmt.Errorf("rsync did not start (exit code %d): %s", r.wait(), &r.said)
	}
	defer r.wait()
	defer r.kill()
	if err := j.seal(); err != nil {
		return fmt.Errorf("cannot confine rsync: %w", err)
	}
	return r.relay(ctx, w, limiter, func(int64) {}, r.kill)
}

// runRsync is the spare's end. It gives what rsync said if it has left out some files.
func runRsync(ctx context.Context, j *jail, w *wire, args []string, limiter *cleaner.Limiter, received func(int64)) (leftOut string, err error) {
	r, err := startRsync(ctx, j, args, false)
	if err != nil {
		return "", err
	}
	if err = w.send(request{Verb: verbRsync}); err == nil {
		err = r.relay(ctx, w, limiter, received, func() { _ = r.input.Close() })
	}
	if err != nil {
		r.kill()
	}
	switch code := r.wait(); {
	case err != nil || code == 0:
		return "", err
	case r.said.full != "":
		return "", fmt.Errorf("%w: %s", ErrSpareFull, r.said.full)
	case code == rsyncPartial || code == rsyncVanished:
		return fmt.Sprintf("exit code %d: %s", code, &r.said), nil
	default:
		return "", fmt.Errorf("%w: exit code %d: %s", ErrIncomplete, code, &r.said)
	}
}

// complaints keeps the first lines that rsync writes, and one that tells of a full spare.
type complaints struct {
	line  []byte
	first []string
	full  string
}

func (c *complaints) Write(text []byte) (int, error) {
	const lines, longest = 3, 8 << 10
	for _, b := range text {
		if b != '\n' && len(c.line) < longest {
			c.line = append(c.line, b)
			continue
		}
		line := string(c.line)
		c.line = c.line[:0]
		if len(c.first) < lines {
			c.first = append(c.first, shown(line))
		}
		endsIn := func(errno unix.Errno) bool { return strings.HasSuffix(line, fmt.Sprintf(" (%d)", errno)) }
		if slices.ContainsFunc([]unix.Errno{unix.ENOSPC, unix.EDQUOT}, endsIn) {
			c.full = shown(line)
		}
	}
	return len(text), nil
}

func (c *complaints) String() string { return strings.Join(c.first, "; ") }
