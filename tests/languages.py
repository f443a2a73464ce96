"""Small shops in other languages. Each user likes one topic, which their id names."""

import numpy as np
import pandas as pd

# For each topic, four products of the catalogue and then two that come later.
PRODUCTS = {
    "chinese": {
        "camping": "帐篷 睡袋 登山靴 野营炉 登山背包 露营灯",
        "baking": "蛋糕模具 擀面杖 烤箱手套 打蛋器 饼干模 面包烤盘",
        "music": "吉他 架子鼓 小提琴 电子琴 钢琴 长笛",
        "gardening": "花盆 园艺剪 洒水壶 蔬菜种子 植物肥料 花园铲",
        "pets": "狗绳 猫砂 鸟笼 狗粮 猫玩具 小狗窝",
        "computing": "电脑键盘 显卡 路由器 硬盘 笔记本电脑 电脑内存",
    },
    "russian": {
        "camping": "палатка, спальный мешок, походные ботинки, походная горелка, походный рюкзак, фонарь для кемпинга",
        "baking": "форма для торта, скалка для теста, рукавица для духовки, венчик, "
        "формочки для печенья, противень для хлеба",
        "music": "гитара, барабан, скрипка, синтезатор, пианино, флейта",
        "gardening": "цветочный горшок, садовые ножницы, лейка, семена овощей, удобрение для растений, садовая лопата",
        "pets": "поводок для собаки, лоток для кошки, клетка для птиц, корм для собак, "
        "игрушка для котят, лежанка для щенка",
        "computing": "компьютерная клавиатура, видеокарта, роутер, жёсткий диск, ноутбук, процессор",
    },
    "spanish": {
        "camping": "tienda de campaña, saco de dormir, botas de montaña, hornillo de acampada, "
        "mochila de senderismo, linterna de camping",
        "baking": "molde para tartas, rodillo de amasar, guante de horno, batidora, "
        "cortador de galletas, bandeja para pan",
        "music": "guitarra, tambor, violín, sintetizador, piano, flauta",
        "gardening": "maceta, tijeras de podar, regadera, semillas de hortalizas, abono para plantas, pala de jardín",
        "pets": "correa para perro, arena para gato, jaula para pájaros, comida para perro, "
        "juguete para gatitos, cama para cachorros",
        "computing": "teclado de ordenador, tarjeta gráfica, enrutador, disco duro, ordenador portátil, procesador",
    },
}
STYLES = {
    "chinese": ["经典{}", "轻便{}", "豪华{}", "耐用{}", "专业{}"],
    "russian": ["{}, классика", "{}, новинка", "{}, люкс", "{}, эконом", "{}, профи"],
    "spanish": ["{} de lujo", "{} de oferta", "{} resistente", "{} profesional", "{} de calidad"],
}
IN_CATALOGUE = 4


def generate_in(language, users=180, likes=8):
    """The log, the items, and new items whose products the catalogue lacks. An item's id begins with its topic."""
    random, rows = np.random.default_rng(0), []
    for topic, names in PRODUCTS[language].items():
        for place, name in enumerate(names.split(", " if "," in names else " ")):
            rows += [(topic, style.format(name), place < IN_CATALOGUE) for style in STYLES[language]]
    items = pd.DataFrame(rows, columns=["topic", "title", "is_old"])
    items["item_id"] = items["topic"] + "-" + items.index.astype(str)
    old, topics, log = items[items["is_old"]], list(PRODUCTS[language]), []
    for user in range(users):
        topic = topics[user % len(topics)]
        chances = np.where(old["topic"] == topic, 45.0, 1.0)
        liked = random.choice(old["item_id"], likes, replace=False, p=chances / chances.sum())
        log += [(f"{topic}-fan-{user}", item) for item in liked]
    columns = ["item_id", "title"]
    return pd.DataFrame(log, columns=["user_id", "item_id"]), old[columns], items.loc[~items["is_old"], columns]
