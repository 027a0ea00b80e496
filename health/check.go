package health

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/health/internal/policy"
)

// Result is the verdict on one device or report, made with no history.
type Result struct {
	Device  string   `json:"device"`
	Disk    string   `json:"disk,omitempty"`
	Model   string   `json:"model,omitempty"`
	Serial  string   `json:"serial,omitempty"`
	Size    int64    `json:"sizeBytes,omitempty"`
	Health  State    `json:"health"`
	Reasons []Reason `json:"reasons"`
	NoSMART bool     `json:"noSMART"`
}

func (r *Result) take(v Verdict) {
	r.Health, r.NoSMART, r.Reasons = v.State, v.NoSMART, append([]Reason{}, v.Reasons...)
}

// Results is what "diskwarden check" prints.
type Results []Result

// Check probes devices or mount points once, as the agent would, and waits for
// at most the timeout of each probe. With no paths it takes every disk.
func Check(ctx context.Context, host discovery.Host, cfg Config, paths []string) (Results, error) {
	volumes, stopped, err := volumesAt(host, paths)
	if err != nil {
		return nil, err
	}
	// The cap protects a node's capacity; here it would only hide a finding.
	cfg.MaxPredictedPercent, cfg.Patrol.Enabled = 100, false
	news := make(chan struct{}, 1)
	m := NewMonitor(Options{Host: host, Config: cfg, Changed: func(string) { wake(news) }})
	for _, v := range volumes {
		m.Track(v.Path, v, Claimed)
	}
	ctx, cancel := context.WithCancel(ctx)
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		m.Run(ctx)
	}()
	defer func() {
		cancel()
		<-ended
	}()

	// The verdicts are read only once every volume has been probed, because until then a
	// prediction may be capped.
	for _, v := range volumes {
		for !m.Verdict(v.Path).Probed {
			select {
			case <-news:
			case <-ctx.Done():
				return nil, ctx.Err()
			}
		}
	}
	results := make(Results, len(volumes))
	for i, v := range volumes {
		results[i] = Result{Device: discovery.Printable(v.Path), Size: v.Size}
		if id := v.Identity.Disk; id != (discovery.DiskID{}) {
			results[i].Disk, results[i].Model, results[i].Serial = id.Key(), id.Model, id.Serial
		}
		verdict := m.Verdict(v.Path)
		if reason, ok := stopped[v.Path]; ok {
			verdict = policy.VerdictOf([]Fault{{Reason: reason}})
		}
		results[i].take(verdict)
	}
	return results, nil
}

// volumesAt gives a bare path for a filesystem that has stopped and so cannot be
// identified, and has its reason in stopped.
func volumesAt(host discovery.Host, paths []string) (volumes []discovery.Volume, stopped map[string]Reason, err error) {
	inv, err := host.Inventory()
	if err != nil {
		return nil, nil, err
	}
	stopped = map[string]Reason{}
	for _, path := range paths {
		var v discovery.Volume
		if info, statErr := os.Stat(path); statErr == nil && info.IsDir() || errors.Is(statErr, syscall.EIO) {
			v, err = host.Volume(path)
		} else if d, deviceErr := inv.Device(path); deviceErr != nil {
			err = fmt.Errorf("%w; name a block device or a mount point", deviceErr)
		} else {
			v = inv.DeviceVolume(d)
		}
		if errors.As(err, new(discovery.StoppedError)) {
			stopped[path] = Reason{Code: ReasonFilesystemShutdown, State: Failed, Text: err.Error()}
		} else if err != nil {
			return nil, nil, err
		}
		v.Path = path
		volumes = append(volumes, v)
	}
	for _, d := range inv.Devices {
		if len(paths) == 0 && isStorage(d) {
			volumes = append(volumes, inv.DeviceVolume(d))
		}
	}
	return volumes, stopped, nil
}

// isStorage leaves out memory, optical drives and empty slots. A dead disk
// has no size either, but still has its serial number.
func isStorage(d *discovery.BlockDevice) bool {
	hasMedium := d.Size > 0 || !d.Removable && d.Disk.Serial != ""
	otherKind := slices.ContainsFunc([]string{"ram", "zram", "sr", "fd"}, func(prefix string) bool { return strings.HasPrefix(d.Name, prefix) })
	return d.Kind == discovery.KindDisk && hasMedium && !otherKind
}

// Worst is the gravest state among the results, and Unknown if there are none.
func (rs Results) Worst() State {
	if len(rs) == 0 {
		return Unknown
	}
	return rs.gravest().Health
}

func (rs Results) gravest() Result {
	return slices.MaxFunc(rs, func(a, b Result) int { return policy.CompareStates(a.Health, b.Health) })
}

// WriteJSON writes an array with an object for each result.
func (rs Results) WriteJSON(w io.Writer) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(append(Results{}, rs...))
}

// WriteTable writes a row for each result, and one more for each further reason.
func (rs Results) WriteTable(w io.Writer) error {
	var rows strings.Builder
	rows.WriteString("DEVICE\tMODEL\tSERIAL\tSIZE\tHEALTH\tREASONS\n")
	for _, r := range rs {
		var texts []string
		for _, reason := range r.Reasons {
			texts = append(texts, reason.Text)
		}
		if r.NoSMART && !slices.ContainsFunc(r.Reasons, func(reason Reason) bool { return reason.Code == policy.ReasonNoSMART }) {
			texts = append(texts, "no SMART: judged by reads and the kernel alone")
		}
		fmt.Fprintf(&rows, "%s\t%s\t%s\t%s\t%s\t%s\n", r.Device, cmp.Or(r.Model, "-"), cmp.Or(r.Serial, "-"), decimalSize(r.Size),
			r.Health, cmp.Or(strings.Join(texts, "\n\t\t\t\t\t"), "-"))
	}
	_, err := io.WriteString(w, discovery.Columns(rows.String(), 2))
	return err
}

// decimalSize uses the units that are printed on drives.
func decimalSize(bytes int64) string {
	if bytes <= 0 {
		return "-"
	}
	size, units := float64(bytes), []string{"B", "kB", "MB", "GB", "TB", "PB", "EB"}
	for size >= 999.5 {
		size, units = size/1000, units[1:]
	}
	return fmt.Sprintf("%.3g %s", size, units[0])
}
