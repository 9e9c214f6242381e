# docker compose -f compose.yaml -f compose.library.yaml up
# The workers offer the models of config/models.toml, and load each on demand: see docs/library.md.
# CONFIG_DIR names another folder for that file.
services:
  api:
    environment:
      LLAMARELAY_DECLARE_MODEL: ""

  worker:
    environment:
      LLAMARELAY_CONFIG: /config/models.toml
      LLAMARELAY_MODEL: ""
      LLAMARELAY_NAME: ""
    volumes:
      # A folder, since a mounted file would not show the edits of an editor that replaces it.
      - ${CONFIG_DIR:-./config}:/config:ro,z
