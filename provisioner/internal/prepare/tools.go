package prepare

import (
	"context"
	"fmt"
	"os"
	"os/exec"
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

// run lets a program finish once it has begun, as none takes long and each
// leaves less to mend that way. The program does not outlive the agent.
func run(ctx context.Context, input string, argv ...string) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	// The signal comes when this thread ends, so no other goroutine may take it over.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Stdin, cmd.SysProcAttr = strings.NewReader(input), &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	// A pod cannot hear the node's udev, and would wait for it for ever.
	cmd.Env = append(os.Environ(), "DM_DISABLE_UDEV=1", "MDADM_NO_UDEV=1", "LC_ALL=C")
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s failed (%w): %.400s", argv[0], err, discovery.Printable(strings.Join(strings.Fields(string(output)), " ")))
	}
	return nil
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

func arrayName(l layout.Layout) string { return fmt.Sprintf("prepared-%x", l.ID[10:]) }

func mdadm(ctx context.Context, mode string, l layout.Layout, members []*discovery.BlockDevice, options ...string) error {
	argv := append([]string{"mdadm", mode, "/dev/md/" + arrayName(l), "--config=none", "--metadata=1.2", "--run", "--uuid=" + l.ID.String()}, options...)
	if err := run(ctx, "", append(argv, nodesOf(members)...)...); err != nil {
		return fmt.Errorf("%w; the node's kernel needs the module raid0", err)
	}
	return nil
}

func createArray(ctx context.Context, l layout.Layout, members []*discovery.BlockDevice) error {
	return mdadm(ctx, "--create", l, members, "--level=0", "--data-offset=1M", "--chunk=512", "--homehost=diskwarden",
		"--name="+arrayName(l), "--force", "--raid-devices="+strconv.Itoa(len(members)))
}

func writeTable(ctx context.Context, l layout.Layout, base *discovery.BlockDevice) error {
	sector := sectorSize(base)
	script := fmt.Sprintf("label: gpt\nlabel-id: %s\nunit: sectors\nfirst-lba: %d\n", l.ID, layout.Alignment/sector)
	for _, v := range l.Volumes() {
		extent := l.Extent(v)
		script += fmt.Sprintf("start=%d, size=%d, type=linux, name=%s, uuid=%s\n", extent.Start/sector, extent.Size/sector, v.Name(), uuid.NewSHA1(v.UUID(), nil))
	}
	return run(ctx, script, "sfdisk", "--quiet", "--no-reread", "--no-tell-kernel", "--wipe=never", "--wipe-partitions=never", base.Node)
}

// checkKernel has the kernel load dm-crypt, before anything is written.
func checkKernel(ctx context.Context) error {
	if err := run(ctx, "", "dmsetup", "target-version", "crypt"); err != nil {
		return fmt.Errorf("%w; the node's kernel needs the module dm-crypt", err)
	}
	return nil
}

// cryptsetup does without its lock files, since one job at a time has the volume.
func cryptsetup(ctx context.Context, args ...string) error {
	return run(ctx, "", append([]string{"cryptsetup", "--batch-mode", "--disable-locks"}, args...)...)
}

// luksFormat does not stretch the key, which is random. The volume keeps the
// disk's sector size, since a database may depend on that.
func luksFormat(ctx context.Context, v layout.Volume, carrier *discovery.BlockDevice, keyFile string) error {
	return cryptsetup(ctx, "luksFormat", "--type=luks2", "--cipher=aes-xts-plain64", "--key-size=512", "--pbkdf=pbkdf2", "--pbkdf-force-iterations=1000",
		"--offset="+strconv.Itoa(layout.Alignment/512), "--sector-size="+strconv.FormatInt(sectorSize(carrier), 10),
		"--uuid="+v.UUID().String(), "--key-file="+keyFile, carrier.Node)
}

func luksOpen(ctx context.Context, v layout.Volume, carrier *discovery.BlockDevice, keyFile string) error {
	return cryptsetup(ctx, "open", "--type=luks2", "--allow-discards", "--key-file="+keyFile, carrier.Node, v.Name())
}

// luksClose goes through dmsetup, which needs no answer from the disk.
func luksClose(ctx context.Context, v layout.Volume) error {
	return run(ctx, "", "dmsetup", "remove", "--retry", v.Name())
}
