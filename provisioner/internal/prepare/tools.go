package prepare

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"

	"github.com/google/uuid"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/discovery/kernel"
	"github.com/diskwarden/diskwarden/provisioner/internal/layout"
)

// Lacks names a program that the shape needs and that cannot be found.
func Lacks(shape layout.Shape) error {
	for _, tool := range []struct {
		name   string
		needed bool
	}{{"mdadm", shape.Stripe}, {"sfdisk", shape.Partitions > 0}, {"partx", shape.Partitions > 0}, {"cryptsetup", shape.Encrypt}, {"dmsetup", shape.Encrypt}} {
		if !tool.needed {
			continue
		}
		if _, err := exec.LookPath(tool.name); err != nil {
			return fmt.Errorf("prepare: %s needs the program %s, which the agent does not have; use diskwarden's own image, or add it to yours", shape, tool.name)
		}
	}
	return nil
}

// run does not interrupt a program that has begun, since none takes long and half
// of its work would be harder to recover from. The program dies with the agent.
func run(ctx context.Context, input io.Reader, argv ...string) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	// Pdeathsig is sent when this thread ends, so no other goroutine may take it over.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Stdin, cmd.SysProcAttr = input, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	// A pod cannot hear the node's udev, and would wait for it for ever.
	cmd.Env = append(os.Environ(), "DM_DISABLE_UDEV=1", "MDADM_NO_UDEV=1", "LC_ALL=C")
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s failed (%w): %s", argv[0], err, oneLine(output))
	}
	return nil
}

// oneLine makes a program's output fit for a log line or a PV's status.
func oneLine(output []byte) string {
	return fmt.Sprintf("%.400s", discovery.Printable(strings.Join(strings.Fields(string(output)), " ")))
}

func nodesOf(devices []*discovery.BlockDevice) (nodes []string) {
	for _, d := range devices {
		nodes = append(nodes, d.Node)
	}
	return nodes
}

func sectorSize(d *discovery.BlockDevice) int64 {
	if d.Kind == discovery.KindPartition {
		d = d.Below[0]
	}
	return max(kernel.Number(d.SysDir, "queue/logical_block_size"), 512)
}

func (j *job) mdadm(ctx context.Context, mode string, members []*discovery.BlockDevice, options ...string) error {
	defer keepUdevOff(members)()
	argv := append([]string{"mdadm", mode, fmt.Sprintf("/dev/md/prepared-%x", j.ID[10:]), "--config=none", "--metadata=1.2", "--run", "--uuid=" + j.ID.String()}, options...)
	if err := run(ctx, nil, append(argv, nodesOf(members)...)...); err != nil {
		return fmt.Errorf("%w%s", err, arrayAdvice(err.Error(), kernel.Attribute(j.Host.Proc, "mdstat")))
	}
	return nil
}

// arrayAdvice is a clause on the likely cause of mdadm's failure, or "". The kernel loads
// raid0 only to run an array, so that module is also absent after any earlier failure.
func arrayAdvice(failure, mdstat string) string {
	switch {
	case strings.Contains(failure, "failed to add") && strings.Contains(failure, "Invalid argument"):
		return "; the kernel refuses its superblock, as an older one does if Linux 6.19 or later made the stripe; if so, boot that kernel again"
	case mdstat == "", strings.Contains(failure, "RUN_ARRAY") && !strings.Contains(mdstat, "[raid0]"):
		return "; the node's kernel needs the module raid0"
	default:
		return ""
	}
}

// createArray asks for the layout "alternate", which matters only on unequal disks. With mdadm's
// default there, kernels from before July 2023 discard other blocks than those that were named.
// mdadm keeps the homehost only if that and the name fit into 31 bytes.
func (j *job) createArray(ctx context.Context, members []*discovery.BlockDevice) error {
	return j.mdadm(ctx, "--create", members, "--level=0", "--layout=alternate", "--data-offset=1M", "--chunk=512", "--homehost=diskwarden",
		fmt.Sprintf("--name=%x", j.ID[10:]), "--force", "--raid-devices="+strconv.Itoa(len(members)))
}

func writeTable(ctx context.Context, l layout.Layout, base *discovery.BlockDevice) error {
	sector := sectorSize(base)
	script := fmt.Sprintf("label: gpt\nlabel-id: %s\nunit: sectors\nfirst-lba: %d\n", l.ID, layout.Alignment/sector)
	for _, v := range l.Volumes() {
		extent := l.Extent(v)
		script += fmt.Sprintf("start=%d, size=%d, type=linux, name=%s, uuid=%s\n", extent.Start/sector, extent.Size/sector, v.Name(), uuid.NewSHA1(v.UUID(), nil))
	}
	return run(ctx, strings.NewReader(script), "sfdisk", "--quiet", "--no-reread", "--no-tell-kernel", "--wipe=never", "--wipe-partitions=never", base.Node)
}

// checkKernel has the kernel load dm-crypt, before anything is written.
func checkKernel(ctx context.Context) error {
	if err := run(ctx, nil, "dmsetup", "target-version", "crypt"); err != nil {
		return fmt.Errorf("%w; the node's kernel needs the module dm-crypt", err)
	}
	return nil
}

// cryptsetup does without its lock files, since one job at a time has the volume.
func cryptsetup(ctx context.Context, input io.Reader, args ...string) error {
	return run(ctx, input, append([]string{"cryptsetup", "--batch-mode", "--disable-locks"}, args...)...)
}

// luksFormat formats a file, and not the carrier. It does not stretch the key, which
// is random. The volume keeps the disk's sector size, since a database may depend on that.
func luksFormat(ctx context.Context, v layout.Volume, file *os.File, sector int64, keyFile string) error {
	return cryptsetup(ctx, file, "luksFormat", "--type=luks2", "--cipher=aes-xts-plain64", "--key-size=512", "--pbkdf=pbkdf2", "--pbkdf-force-iterations=1000",
		"--offset="+strconv.Itoa(layout.Alignment/512), "--sector-size="+strconv.FormatInt(sector, 10),
		"--uuid="+v.UUID().String(), "--key-file="+keyFile, "/proc/self/fd/0")
}

func luksOpen(ctx context.Context, v layout.Volume, carrier *discovery.BlockDevice, keyFile string) error {
	return cryptsetup(ctx, nil, "open", "--type=luks2", "--allow-discards", "--key-file="+keyFile, carrier.Node, v.Name())
}

// luksClose goes through dmsetup, which needs no answer from the disk. It names the
// mapping by its UUID, because anyone may give the volume's name to another.
func luksClose(ctx context.Context, v layout.Volume, mapping *discovery.BlockDevice) error {
	named := kernel.Attribute(mapping.SysDir, "dm/name") == v.Name()
	err := run(ctx, nil, "dmsetup", "remove", "--retry", "--uuid="+mapping.Disk.DMUUID)
	if err == nil && named {
		// Without the name, dmsetup leaves the device file. udev may have removed it.
		_ = os.Remove(filepath.Join(filepath.Dir(mapping.Node), "mapper", v.Name()))
	}
	return err
}
