site_name: bayesaudit
site_dir: build/site
theme:
  name: material
  font: false
