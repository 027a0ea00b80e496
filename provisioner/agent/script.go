package agent

import (
	"context"
	"encoding/json"
	"fmt"
	"os"

	"github.com/diskwarden/diskwarden/cleaner"
	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/jobs"
)

// ScriptInput is the variable that names what a cleaner script erases.
type ScriptInput string

// The inputs of upstream's scripts.
const (
	ScriptDevice     ScriptInput = "LOCAL_PV_BLKDEVICE"
	ScriptFilesystem ScriptInput = "LOCAL_PV_FILESYSTEM"
)

// WipeAsScript does the work of one of upstream's cleaner scripts, for a Job or
// a custom cleaner that calls it: a native, verified wipe of what the input
// names. In a Job of the agent's it must be the PV's own disk.
func WipeAsScript(ctx context.Context, input ScriptInput, settings cleaner.Settings) (cleaner.Report, error) {
	path, kind := os.Getenv(string(input)), "a block device"
	if input == ScriptFilesystem {
		kind = "a mount point"
	}
	if path == "" {
		return cleaner.Report{}, fmt.Errorf("%s is not set; set it to %s to erase", input, kind)
	}
	host := discovery.Local()
	volume, err := host.Volume(path)
	if err != nil {
		return cleaner.Report{}, err
	}
	if (volume.Mount != nil) != (input == ScriptFilesystem) {
		return cleaner.Report{}, fmt.Errorf("%s must be %s, and %s is not", input, kind, path)
	}
	want := volume.Identity
	if text := os.Getenv(jobs.EnvIdentity); text != "" {
		want = discovery.Identity{}
		if err := json.Unmarshal([]byte(text), &want); err != nil {
			return cleaner.Report{}, fmt.Errorf("%s is not a volume's identity: %w", jobs.EnvIdentity, err)
		}
	}
	opened, err := host.Open(path, want, discovery.Erase)
	if err != nil {
		return cleaner.Report{}, err
	}
	defer func() { _ = opened.Close() }() // the wipe has synced and read back what it wrote
	// With no Root, the top directory gets defaults: its present state is the tenant's.
	proof, err := cleaner.Wipe(ctx, opened, cleaner.Plan{Settings: settings})
	return proof.Report(), err
}
