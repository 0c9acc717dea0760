package workspace

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"sync"

	"ingest/controltable"
	"ingest/internal/engine/duck"
	"ingest/internal/engine/spark"
	"ingest/internal/engine/sqlparse"
	"ingest/internal/lake"
	"ingest/internal/lake/storage"
	"ingest/internal/metadata/controldb"
	"ingest/internal/metadata/secret"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/flow"
	"ingest/internal/workspace/eventlog"
	"ingest/internal/workspace/health"
)

// Config says which workspace to open, and how.
type Config struct {
	Dir string
	// Env chooses one of the metadata's environments.
	Env string
	// MemoryLimit is what all flows together may use, in bytes; 0 means most of the machine's.
	MemoryLimit int64
	// ReadOnly keeps the lake as it is, even where a killed run left a batch to finish.
	ReadOnly bool
	// WrapStore lets tests come between the lake and its files.
	WrapStore func(storage.Store) storage.Store
}

// Workspace is an open workspace. Its parts start when first used. It is safe for concurrent use.
// It has no exported field, because generic.Workspace shares its definition.
type Workspace struct {
	config   Config
	duck     *duck.DB
	parser   *sqlparse.Parser
	secrets  *secret.Vault
	notifier health.Notifier

	mu       sync.Mutex
	control  *controltable.Table
	db       *sql.DB
	lakes    map[string]*lake.Lake     // by the `lake` setting, which may change under a running service
	clusters map[string]*spark.Cluster // by the `spark` setting
	spill    *lake.Lake                // whose scratch folder takes what does not fit in memory
}

// ErrNotWorkspace is the error for a folder with neither a control database nor YAML.
var ErrNotWorkspace = errors.New("is not a workspace: it has no control.db or metadata.yaml; " +
	"run `ingest init` or `ingest demo`, or name another folder with -C")

// Open opens the workspace in a folder. It writes nothing.
func Open(config Config) (*Workspace, error) {
	var err error
	if config.Dir, err = filepath.Abs(config.Dir); err != nil {
		return nil, err
	}
	if !Exists(config.Dir) {
		return nil, fmt.Errorf("%s %w", config.Dir, ErrNotWorkspace)
	}
	w := &Workspace{config: config, secrets: secret.New(config.Dir), lakes: map[string]*lake.Lake{}, clusters: map[string]*spark.Cluster{}}
	w.spill = lake.New(storage.NewFolder(filepath.Join(config.Dir, storage.WorkDir)))
	if config.ReadOnly {
		w.spill = lake.NewReadOnly(nil)
	}
	w.duck = duck.New(duck.Config{MemoryLimit: config.MemoryLimit, SpillDir: w.spill.TempDir})
	w.parser = sqlparse.New(w.duck)
	return w, nil
}

// Exists reports whether a folder holds a workspace.
func Exists(dir string) bool {
	for _, name := range []string{controldb.FileName, "metadata.yaml", "metadata.yml", "metadata"} {
		if _, err := os.Stat(filepath.Join(dir, name)); err == nil {
			return true
		}
	}
	return false
}

// Config returns how the workspace was opened, with an absolute Dir.
func (w *Workspace) Config() Config { return w.config }

// Scrub hides the secrets in a message.
func (w *Workspace) Scrub(text string) string { return w.secrets.Scrub(text) }

// Notifier returns what tells the outside world about runs.
func (w *Workspace) Notifier() *health.Notifier { return &w.notifier }

// Control returns the control table, creating control.db if need be.
func (w *Workspace) Control() (*controltable.Table, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.control == nil {
		table, err := controltable.Open(w.config.Dir)
		if err != nil {
			return nil, err
		}
		w.control = table
	}
	return w.control, nil
}

// DB returns control.db, for the tables in it beside the control table.
func (w *Workspace) DB() (*sql.DB, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.db == nil {
		db, err := controldb.Open(w.config.Dir)
		if err != nil {
			return nil, err
		}
		w.db = db
	}
	return w.db, nil
}

// Events returns the event log.
func (w *Workspace) Events() (*eventlog.Log, error) {
	db, err := w.DB()
	return eventlog.New(db), err
}

// Apply writes the YAML that changed to the control table, and returns what a run of its rows needs.
func (w *Workspace) Apply(ctx context.Context, actor string) (*flow.Env, controltable.Report, error) {
	table, err := w.Control()
	if err != nil {
		return nil, controltable.Report{}, err
	}
	report, err := table.Apply(ctx, actor, false)
	if err != nil {
		return nil, report, err
	}
	metadata, err := table.Load(ctx, w.config.Env)
	if err != nil {
		return nil, report, err
	}
	env, err := w.Env(ctx, metadata)
	return env, report, err
}

// Preview is Apply without writing: the rows are as the next sync would find them.
func (w *Workspace) Preview(ctx context.Context) (*flow.Env, controltable.Report, error) {
	outcome, err := controltable.Preview(ctx, w.config.Dir, controltable.Proposal{Env: w.config.Env})
	if err != nil {
		return nil, controltable.Report{}, err
	}
	env, err := w.Env(ctx, outcome.After)
	return env, outcome.Report, err
}

// ErrSettings marks a mistake in the settings, with which nothing can run.
var ErrSettings = errors.New("the settings are invalid")

// Env returns what one run of some metadata needs. It sees each table as it is when first asked for.
func (w *Workspace) Env(ctx context.Context, metadata *controltable.Metadata) (*flow.Env, error) {
	if len(metadata.Problems) > 0 {
		problems := []error{ErrSettings}
		for _, problem := range metadata.Problems {
			problems = append(problems, problem)
		}
		return nil, errors.Join(problems...)
	}
	tables, err := w.lake(cmp.Or(metadata.Settings.Lake, "lake"), metadata.Settings.SparkShared)
	if err != nil {
		return nil, err
	}
	built := pipeline.Builder{Dir: w.config.Dir, Parser: w.parser, Secrets: w.secrets}.Build(ctx, metadata)
	return &flow.Env{Dir: w.config.Dir, Graph: built, Lake: tables, Duck: w.duck, Spark: w.cluster(metadata.Settings.Spark), Parser: w.parser, Secrets: w.secrets}, ctx.Err()
}

func (w *Workspace) lake(setting, shared string) (*lake.Lake, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if tables, ok := w.lakes[setting]; ok {
		return tables, nil
	}
	location, err := w.secrets.Resolve(setting)
	if err != nil {
		return nil, fmt.Errorf("lake: %w", err)
	}
	if shared, err = w.sharedFolder(shared); err != nil {
		return nil, err
	}
	store, err := storage.OpenStore(location, storage.StoreConfig{Dir: w.config.Dir, Work: shared})
	if err != nil {
		return nil, fmt.Errorf("lake: %w", err)
	}
	if storage.IsBucketURL(location) && shared == "" {
		_ = makeWorkDir(filepath.Join(w.config.Dir, storage.WorkDir)) // the cache says so if it cannot be written
	}
	if w.config.WrapStore != nil {
		store = w.config.WrapStore(store)
	}
	if !storage.IsBucketURL(location) { // a bucket has its own retries
		store = storage.WithRetries(store)
	}
	w.lakes[setting] = lake.New(store)
	if w.config.ReadOnly {
		w.lakes[setting] = lake.NewReadOnly(store)
	}
	return w.lakes[setting], nil
}

// Close releases everything.
func (w *Workspace) Close() error {
	err := w.duck.Close()
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, cluster := range w.clusters {
		err = errors.Join(err, cluster.Close())
	}
	for _, tables := range w.lakes {
		err = errors.Join(err, tables.Close())
	}
	if w.db != nil {
		err = errors.Join(err, w.db.Close())
	}
	if w.control != nil {
		err = errors.Join(err, w.control.Close())
	}
	return errors.Join(err, w.spill.Close())
}

// Actor names the person at the keyboard, for the audit trail.
func Actor() string {
	if name := cmp.Or(os.Getenv("INGEST_ACTOR"), os.Getenv("USER")); name != "" {
		return name
	}
	if current, err := user.Current(); err == nil {
		return current.Username
	}
	return "unknown"
}
