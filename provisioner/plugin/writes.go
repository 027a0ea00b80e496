package plugin

import "fmt"

const (
	// writers is how many writes of one command are under way at once.
	writers = 8
	// rehearsals bounds a dry run. That many writes show what the API server would say to the rest.
	rehearsals = 100
)

// send makes one write, unless it is for a dry run of which the API server has accepted enough.
func (p *Plugin) send(dryRun bool, write func() error) error {
	if !dryRun {
		return write()
	}
	if p.rehearsed.Load() >= rehearsals {
		p.sayRehearsed.Do(func() {
			p.Console.Note(fmt.Sprintf("The API server has accepted %d writes of this dry run, and is not asked about the rest.", rehearsals))
		})
		return nil
	}
	err := write()
	if err == nil {
		p.rehearsed.Add(1)
	}
	return err
}
